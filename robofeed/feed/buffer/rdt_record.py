"""One sample as the JSON and npz files that RDT's trainer reads."""

import json
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Callable, Mapping
from io import BytesIO
from tokenize import TokenError

import numpy as np

from robofeed.data.vectors import FIELDS
from robofeed.errors import UsageError
from robofeed.feed.plan import Plan
from robofeed.feed.sample import Sample
from robofeed.feed.windows import Windows
from robofeed.images.frames import Array, Camera
from robofeed.profile import Profile, SampleSettings
from robofeed.recipes.model import Recipe

ROLES = ("exterior", "right_wrist", "left_wrist")
"""In the order of RDT's cameras. It has a place for a fourth, on which it never trains."""

WIDTH = 128

_PLACES = 4
_OTHER_LAYOUT = "Or use `buffer.layout: native`."
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    IndexError,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


def unsupported(settings: SampleSettings) -> list[str]:
    """List the keys that are set, and that RDT's files have no way to express."""
    keys = ("state_stride", "action_stride", "image_stride", "action_mode", "extras")
    return [key for key in keys if getattr(settings, key) != getattr(SampleSettings(), key)]


def check_fit(profile: Profile, plan: Plan) -> None:
    """Refuse a mixture that RDT's trainer would misread."""
    if keys := unsupported(profile.sample):
        raise UsageError(
            "`buffer.layout: rdt` holds consecutive steps, with absolute actions and no extras, "
            f"and so cannot hold {', '.join(f'`sample.{key}`' for key in keys)}.",
            fix=f"Take that out of the profile; `sample.rate` does work. {_OTHER_LAYOUT}",
        )
    if profile.space == "pad" or any(s.widths != (WIDTH, WIDTH) for s in plan.sources):
        raise UsageError(
            f"`buffer.layout: rdt` holds states and actions in RDT's {WIDTH} dimensions.",
            fix=f"Set `space: rdt128`, and give each dataset a recipe. {_OTHER_LAYOUT}",
        )
    if not profile.sample.image_history:
        raise UsageError(
            "`buffer.layout: rdt` holds frames, and `sample.image_history` is 0.",
            fix=f"Set it to RDT's `img_history_size`. {_OTHER_LAYOUT}",
        )
    for source in plan.sources:
        if set(source.state_dimensions) != set(source.action_dimensions):
            raise UsageError(
                f"{source.name}: its state and its action fill different dimensions, and "
                "`buffer.layout: rdt` has one mask for both.",
                fix=f"Use `action: {{from: state, shift: 1, pad: edge}}`. {_OTHER_LAYOUT}",
            )
        for role, camera in source.cameras.items():
            if role not in ROLES or camera.depth:
                raise UsageError(
                    f"{source.name}: `buffer.layout: rdt` has no place for the camera '{role}'.",
                    fix=f"In the recipe, give colour cameras the roles {', '.join(ROLES)}. "
                    f"{_OTHER_LAYOUT}",
                )


def sample_bytes(plan: Plan) -> int:
    settings = plan.settings
    pixels = [sum(c.height * c.width for c in s.cameras.values()) for s in plan.sources]
    vectors = 4 * WIDTH * (settings.state_history + settings.action_chunk + 4)
    return int(3 * settings.image_history * np.dot(pixels, plan.shares)) + vectors + 8192


def packer(windows: Windows) -> Callable[[int], list[bytes]]:
    """Give the function that makes the JSON and the npz of a step of this episode."""
    episode, settings, template = windows.episode, windows.settings, windows.template
    length, history = len(episode), settings.image_history
    state, action = (episode.vectors(field).placed().astype(np.float32) for field in FIELDS)
    # No state follows the last step: what a recipe puts there is padding, and is masked.
    ahead = int(_predicts_next_state(episode.recipe))
    targets, end = (state, length) if ahead else (action, template.action_end)
    exact = state.astype(np.float64)
    measures = {
        "state_std": exact.std(axis=0).astype(np.float32),
        "state_mean": exact.mean(axis=0).astype(np.float32),
        "state_norm": np.sqrt(np.square(targets, dtype=np.float64).mean(axis=0)).astype(np.float32),
    }
    content = {
        "dataset_name": template.dataset,
        "#steps": length - 1,
        "instruction": "",  # Each step has its own.
        "episode": template.episode,
        "control_hz": template.control_hz,
    }
    mask = episode.vectors("state").mask().astype(np.float32)
    recent: dict[tuple[str, int], Array] = {}
    bounds = [0, *episode.timeline.cuts.tolist(), length]

    def pack(step: int) -> list[bytes]:
        segment = bisect_right(bounds, step)
        start, stop = bounds[segment - 1 : segment + 1]
        past = np.arange(step - settings.state_history + 1, step + 1)
        future = np.arange(step, step + settings.action_chunk) + ahead
        seen = np.arange(step - history + 1, step + 1)
        arrays = {
            "step_id": np.array(step, np.int32),
            "state_chunk": state[past.clip(start)],
            "state_chunk_time_mask": past >= start,
            "action_chunk": targets[future.clip(None, stop - 1)],
            "action_chunk_time_mask": future < min(end, stop),
            "state_vec_mask": mask,
        }
        rows = seen.clip(start).tolist()
        for key in [key for key in recent if key[1] not in rows]:
            del recent[key]
        for place, role in enumerate((*ROLES, *[""] * (_PLACES - len(ROLES)))):
            if role in template.cameras:
                recent.update(
                    {(role, t): episode.frame(role, t) for t in {*rows} if (role, t) not in recent}
                )
                stack = np.stack([recent[role, t] for t in rows])
            else:
                stack = np.zeros((history, 0, 0, 0), np.uint8)
            arrays[f"past_frames_{place}"] = stack
            arrays[f"past_frames_{place}_time_mask"] = seen >= start
        archive = BytesIO()
        np.savez(archive, **arrays, **measures)
        own = {**content, "instruction": _sentence(episode.instruction_at(step))}
        return [json.dumps(own, indent=4).encode(), archive.getvalue()]

    return pack


def decode_sample(text: bytes, archive: bytes, rates: Mapping[str, float]) -> Sample | None:
    """Read the two files, or give None if they are damaged. `rates` is by dataset."""
    try:
        content = json.loads(text)
        with zipfile.ZipFile(BytesIO(archive)) as opened:
            # Read whole, as only then is a member held to its checksum.
            arrays = {
                name.removesuffix(".npy"): np.load(BytesIO(opened.read(name)), allow_pickle=False)
                for name in opened.namelist()
            }
        dimensions = np.flatnonzero(arrays["state_vec_mask"]).tolist()
        stacks = {
            role: arrays[f"past_frames_{place}"][arrays[f"past_frames_{place}_time_mask"]]
            for place, role in enumerate(ROLES)
            if arrays[f"past_frames_{place}"].size
        }
        step, dataset = int(arrays["step_id"]), content["dataset_name"]
        measures = np.stack([arrays[f"state_{name}"] for name in ("mean", "std", "norm")])
        behind = max([int(arrays["state_chunk_time_mask"].sum()), *map(len, stacks.values())])
        return Sample(
            dataset=dataset,
            episode=content.get("episode", ""),
            step=step,
            action_end=step + int(arrays["action_chunk_time_mask"].sum()),  # For the same mask.
            instruction=content["instruction"],
            control_hz=content.get("control_hz", rates.get(dataset, 0.0)),
            state=arrays["state_chunk"][:, dimensions],
            action=arrays["action_chunk"][:, dimensions],
            episode_state=measures[:, dimensions],
            state_dimensions=dimensions,
            action_dimensions=dimensions,
            cameras={r: Camera(r, r, "raw", s.shape[1], s.shape[2]) for r, s in stacks.items()},
            frames={role: list(stack) for role, stack in stacks.items()},
            start=step + 1 - behind,  # For the same masks.
        )
    except _UNREADABLE:
        return None


def _predicts_next_state(recipe: Recipe) -> bool:
    """Tell whether the action is the next state, and the last step, which has none, is kept."""
    state, action = recipe.state or (), recipe.action or ()
    return (
        len(state) == len(action)
        and bool(state)
        and all(piece.pad or piece.shift <= 0 for piece in action)
        and all(
            later.model_copy(
                update={"shift": later.shift - 1, "pad": piece.pad, "kind": piece.kind}
            )
            == piece
            for piece, later in zip(state, action, strict=True)
        )
    )


def _sentence(text: str) -> str:
    capitalised = text[:1].upper() + text[1:]
    return capitalised if not text or text.endswith(".") else f"{capitalised}."
