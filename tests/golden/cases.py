"""What the golden tests observe, through public names and the command line only.

Each case takes a folder with the unpacked recordings, and gives plain values.
"""

import hashlib
import json
import random
import tarfile
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import robofeed
from robofeed.cli import main
from robofeed.torch import BufferDataset, MixtureDataset

HERE = Path(__file__).parent
LAB = Path("/tmp/lab")
"""Where the project was made."""
WINDOW = {"action_chunk": 4, "state_history": 3, "image_history": 2, "min_steps": 1}
NO_FRAMES = {"image_history": 0}
BUFFER_SLOTS = 16
FORMATS = ("jpeg", "png", "raw", "depth", "robomimic", "video2", "video3", "rlds", "vla", "lmdb")
DEPTH = {"cameras": {"top": "top", "distance": "observations/depth/top"}}
ARM = [
    {"key": "observations/qpos", "columns": "0:3", "scale": 0.5, "place": "left_arm_joints"},
    {"key": "observations/qpos", "columns": [3], "offset": 1, "place": "right_gripper"},
]
PLACED = {"state": ARM, "action": {"key": "action", "place": "right_arm_joints"}}
STILL = {"key": "observations/qpos", "tolerance": 0.01}
RECIPES = {
    "shift": {"state": "observations/qpos", "action": {"from": "state", "shift": 2}},
    "shift-edge": {
        "state": "observations/qpos",
        "action": {"from": "state", "shift": 2, "pad": "edge"},
    },
    "shift-zero": {"action": {"key": "action", "shift": 1, "pad": "zero"}},
    "shift-back": {"state": ["observations/qpos", {"key": "action", "shift": -1}]},
    "shift-back-zero": {
        "state": ["observations/qpos", {"key": "action", "shift": -2, "pad": "zero"}]
    },
    "trim": {"trim_still_start": STILL},
    "trim-shift": {
        "trim_still_start": STILL,
        "state": ["observations/qpos", {"key": "action", "shift": -1, "pad": "edge"}],
        "action": {"key": "action", "shift": 1},
    },
    "keep_if": {"keep_if": "success"},
    "drop": {"min_steps": 9, "exclude": ["episode_2*"]},
    "cameras": {
        "cameras": {"wrist": {"name": "top", "channel_order": "rgb", "flip": "both"}},
        "instruction": {"by_id": {"episode_1*": "Pour."}},
        "control_hz": 25,
    },
}


def unpack(name, folder):
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def command(*words):
    assert main([*map(str, words), "--n_workers", "1"]) == 0


def digest(values):
    """Hash texts, numbers and arrays, with their types and shapes."""
    hashed = hashlib.sha256()
    for value in map(np.asarray, values):
        hashed.update(f"{value.dtype.str}{value.shape}".encode() + value.tobytes())
    return hashed.hexdigest()[:12]


def summarise(samples):
    """Give each sample's place, and for each key one hash over all samples."""
    samples = list(samples)
    places = " ".join(f"{s['dataset']}:{s['episode']}:{s['step']}" for s in samples)
    summary = {"first places": places[:160], "places": digest([places])}
    for key, value in samples[0].items():
        if isinstance(value, dict):
            summary[key] = " ".join(
                f"{role}={digest(s[key][role] for s in samples)}" for role in sorted(value)
            )
        else:
            summary[key] = digest(s[key] for s in samples)
    return summary


def store_of(lab, name, *flags):
    output = lab / "-".join(["out", *flags])
    if not (output / "store" / name).exists():
        command("convert", lab / name, output / "store" / name, *flags)
    return output


def mixture(lab, datasets, feed="source", sample=(), flags=(), arguments=(), **settings):
    entries = [{"name": d} if isinstance(d, str) else d for d in datasets]
    for entry in entries if feed == "store" else ():
        settings["output"] = str(store_of(lab, entry["name"], *flags))
    profile = {
        "datasets": [{"path": entry["name"], **entry} for entry in entries],
        "sample": {**WINDOW, **dict(sample)},
        "feed": feed,
        "seed": 7,
        "output": "out",
        **settings,
    }
    (lab / "profile.yaml").write_text(json.dumps(profile))
    return MixtureDataset(lab / "profile.yaml", **dict(arguments))


def stream(dataset, count=24):
    """The start of the first pass, its end with the start of the second, and a far stretch."""
    end = len(dataset)
    indices = [*range(count), *range(max(end - 3, 0), end + 3), *range(10**9, 10**9 + 3)]
    checkpoint = json.dumps(dataset.checkpoint(40))
    return {"length": end, "checkpoint": checkpoint, **summarise(dataset[i] for i in indices)}


def samples(lab, datasets, count=24, **settings):
    return stream(mixture(lab, datasets, **settings), count)


def ranks(lab, **settings):
    dataset = mixture(lab, **settings)
    samplers = [dataset.sampler(rank, 3, start) for start in (0, 10) for rank in range(3)]
    indices = [index for sampler in samplers for index in islice(sampler, 4)]
    return {"indices": indices, **summarise(dataset[index] for index in indices)}


def seeded_transform(lab):

    def draw(sample):
        return [random.randrange(1000), int(np.random.randint(1000)), torch.initial_seed() % 1000]

    dataset = mixture(lab, ["jpeg"], sample=NO_FRAMES, arguments={"transform": draw})
    return {"draws": [number for index in range(4) for number in dataset[index]]}


def sides(lab, name, **settings):
    found = {}
    for side, held_out in (("training", False), ("held out", True)):
        dataset = mixture(
            lab, [name], sample=NO_FRAMES, arguments={"held_out": held_out}, **settings
        )
        found[side] = sorted({sample["episode"] for sample in dataset})
    return found


def describe(dataset):
    episodes = list(dataset)
    return {
        "ids": [episode.id for episode in episodes],
        "lengths": [len(episode) for episode in episodes],
        "instructions": [episode.instruction for episode in episodes],
        "rows": digest(np.array(e.recorded_steps, np.int64) for e in episodes),
        "state": digest(episode.state for episode in episodes),
        "action": digest(episode.action for episode in episodes),
        "frames": digest(
            episode.frame(camera, step)
            for episode in episodes
            for camera in sorted(episode.cameras)
            for step in range(len(episode))
        ),
    }


def episodes(lab, name, flags=None, **arguments):
    path = lab / name if flags is None else store_of(lab, name, *flags) / "store" / name
    return describe(robofeed.open_dataset(path, **arguments))


def exported(lab, name, *flags):
    destination = lab / "-".join(["export", name, *flags])
    command("convert", lab / name, destination, *flags)
    return describe(robofeed.open_dataset(destination))


def numbers(file):
    """The numbers of a statistics document, without its paths and fingerprints."""
    document = json.loads(file.read_text())
    found = {f"share/{name}": share for name, share in document["shares"].items()}
    for name, statistics in {**document["datasets"], "mixture": document["mixture"]}.items():
        for key in ("episodes", "steps", "sampled_from") if statistics else ():
            found[f"{name}/{key}"] = statistics.get(key)
        for series in ("state", "action") if statistics else ():
            summary = statistics[series]
            rows = {key: summary[key] for key in ("count", "mean", "std", "min", "max", "rms")}
            for key, row in (rows | summary["quantiles"]).items():
                found[f"{name}/{series}/{key}"] = row
            found[f"{name}/{series}/histogram"] = digest([summary["histogram"]])
    return found


def statistics(lab, name, *flags, recipe=None, store=False):
    path = store_of(lab, name) / "store" / name if store else lab / name
    if recipe:
        (lab / "recipe.yaml").write_text(json.dumps(recipe))
        flags = (*flags, "--recipe", lab / "recipe.yaml")
    (lab / "stats.json").unlink(missing_ok=True)
    command("stats", path, "--out", lab / "stats.json", *flags)
    return numbers(lab / "stats.json")


def statistics_in_python(lab):
    found = robofeed.compute_stats(
        robofeed.open_dataset(lab / "names"), max_episodes=5, seed=2, horizon=2, n_workers=1
    )
    return {"mean": found.state.mean.tolist(), "quantile": found.action.quantile(0.3).tolist()}


def project_samples(project, **arguments):
    return stream(MixtureDataset(project / "profile.yaml", **arguments))


def project_resumed(project, by_count=False):
    checkpoint = json.loads((project / "checkpoint.json").read_text())
    dataset = MixtureDataset(project / "profile.yaml")
    sampler = dataset.sampler(1, 2, checkpoint["samples"] if by_count else checkpoint)
    return summarise(dataset[index] for index in islice(sampler, 12))


def project_normalised(project, method):
    sample = MixtureDataset(project / "profile.yaml", normalize=method)[0]
    normalizer = robofeed.Normalizer.load(project / "out/stats/stats.json", "action", method)
    return {
        "state": sample["state"].ravel().tolist(),
        "action": sample["action"].ravel().tolist(),
        "ones": normalizer.normalize(np.ones(4)).tolist(),
    }


def project_buffer(project):
    """A buffer is tied to its root, which it does not read. Draws come in any order."""
    profile = robofeed.load_profile(project / "profile.yaml", root=str(LAB / "data"))
    drawn = islice(BufferDataset(profile), BUFFER_SLOTS)
    return summarise(
        sorted(drawn, key=lambda s: (s["dataset"], s["episode"], s["step"], s["draw"]))
    )


def tree_store(recordings, folder, run):
    """Only a profile puts nested folders into one store, whose order differs from the source's."""
    profile = {"datasets": [str(recordings / "tree")], "output": "out"}
    (folder / "tree.yaml").write_text(json.dumps(profile))
    run("convert", "--profile", "tree.yaml")
    return describe(robofeed.open_dataset(folder / "out/store/tree"))


def _cases():
    pair = [{"name": "jpeg", "weight": 3}, "raw"]
    for feed in ("source", "store"):
        sampled, store = partial(partial, samples, feed=feed), feed == "store"
        listed = partial(partial, episodes, flags=() if store else None)
        for name in FORMATS:
            entry = {"name": name, "recipe": DEPTH} if name == "depth" else name
            yield f"episodes/{feed}/{name}", listed(name=name)
            yield f"samples/{feed}/{name}", sampled(datasets=[entry], count=12)
            sizes = [[12, 16], [17, 23], [40, 50]] if name in FORMATS[:4] else [[17, 23], [40, 50]]
            for height, width in sizes:
                yield (
                    f"samples/{feed}/{name}/{height}x{width}",
                    sampled(datasets=[entry], count=2, sample={"image_size": [height, width]}),
                )
        for name, recipe in RECIPES.items():
            yield f"recipe/{feed}/{name}", sampled(datasets=["jpeg"], recipe=recipe, count=60)
            yield f"episodes/{feed}/jpeg/{name}", listed(name="jpeg", recipe=recipe)
        mixtures = {
            "weights": {},
            "by-step": {"weight_by": "step"},
            "seed": {"arguments": {"seed": 1}},
            "lengths": {"sample": {"min_steps": 8, "max_steps": 9}},
            "training": {"val_fraction": 0.4},
            "held-out": {"val_fraction": 0.4, "arguments": {"held_out": True}},
            "space": {"recipe": PLACED, "space": "rdt128"},
            "pad": {"datasets": ["jpeg", "video3"], "space": "pad", "sample": {"image_size": 16}},
            "length": {"datasets": [{"name": "jpeg", "length": {"min": 8, "max": 12}}]},
            "names": {"datasets": ["names"]},
            "own-split": {"datasets": ["robomimic"], "arguments": {"held_out": True}},
            "all-splits": {"datasets": [{"name": "robomimic", "split": "all"}]},
            "video-shift": {
                "datasets": ["video3"],
                "recipe": {"action": {"key": "action", "shift": 2}},
            },
        }
        for name, settings in mixtures.items():
            yield f"mixture/{feed}/{name}", sampled(**{"datasets": pair, "count": 60, **settings})
        yield f"ranks/{feed}", partial(ranks, datasets=pair, feed=feed)
        yield f"order/{feed}", listed(name="names")
        yield f"episodes/{feed}/robomimic/valid", listed(name="robomimic", split="valid")
        for name in ("names", "robomimic", "video3", "rlds"):
            yield f"split/{feed}/{name}", partial(sides, name=name, feed=feed, val_fraction=0.5)
        yield f"statistics/{feed}/plain", partial(statistics, name="jpeg", store=store)

    selected = [{"name": "tree", "include": ["ep*", "day*/*"], "exclude": ["*_10*"]}]
    yield "mixture/source/include", partial(samples, datasets=selected)
    yield "mixture/source/root", partial(samples, datasets=[], root="pair")
    yield "order/tree", partial(episodes, name="tree")
    yield "mixture/source/tree", partial(samples, datasets=["tree"])
    yield "transform", seeded_transform
    for name in ("jpeg", "png", "raw", "depth", "video3"):
        for size in ("12x16", "17x23", "40x50"):
            yield f"resize/{name}/{size}", partial(episodes, name=name, flags=("--resize", size))
    for frames in ("lossless", "link"):
        flags = ("--frames", frames)
        yield f"frames/{frames}", partial(samples, datasets=["video3"], feed="store", flags=flags)
    yield "resize/export", lambda lab: exported(lab, "jpeg", "--to", "hdf5", "--resize", "17x23")
    yield "order/export", lambda lab: exported(lab, "names", "--to", "hdf5")

    def summarised(*words, **options):
        return lambda lab: statistics(lab, *words, **options)

    yield "statistics/delta", summarised("jpeg", "--delta", "--horizon", 3, "--absolute", 3)
    yield "statistics/sampled", summarised("names", "--max_episodes", 5, "--seed", 3)
    yield "statistics/sampled-groups", summarised("robomimic", "--max_episodes", 4)
    yield "statistics/sampled-store", summarised("names", "--max_episodes", 5, store=True)
    yield "statistics/split", summarised("robomimic", "--split", "train")
    yield "statistics/mixture", summarised("pair")
    yield "statistics/python", statistics_in_python
    for name in ("shift-edge", "trim-shift", "keep_if"):
        yield f"statistics/{name}", summarised("jpeg", "--horizon", 2, recipe=RECIPES[name])


CASES = dict(_cases())
PROJECT_CASES = {
    "samples": project_samples,
    "held-out": partial(project_samples, held_out=True),
    "checkpoint": project_resumed,
    "count": partial(project_resumed, by_count=True),
    "mean_std": partial(project_normalised, method="mean_std"),
    "quantile": partial(project_normalised, method="quantile"),
    "buffer": project_buffer,
    "store": lambda project: describe(robofeed.open_dataset(project / "out/store/pour")),
    "export": lambda project: describe(robofeed.open_dataset(project / "export")),
    "statistics": lambda project: numbers(project / "out/stats/stats.json"),
}
