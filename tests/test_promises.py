"""The two promises: public names keep working, and what was stored keeps opening.

Lists here only grow, and an archive in tests/stored is never made again.
"""

import argparse
import inspect
import tarfile
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import yaml
from pydantic import BaseModel

import robofeed
from robofeed.cli import COMMANDS
from robofeed.profile import Profile
from robofeed.tasks.serving import DEPLOYMENTS
from robofeed.torch import BufferDataset
from tests.support.aloha import episode_arrays
from tests.support.cards import read_card

HERE = Path(__file__).parent
MODULES = ("", ".torch", ".hardware", ".compat.act", ".compat.step_lmdb", ".testing")
MODULES += (".compat.lerobot", ".compat.openpi", ".compat.gr00t")
LENGTHS = (5, 6, 4)


def signature_names(prefix, function):
    parameters = inspect.signature(function).parameters.values()
    for place, parameter in enumerate(parameters):
        position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}:"
        yield f"{prefix}({position}{parameter.name})"


def python_names():
    for suffix in MODULES:
        module = import_module(f"robofeed{suffix}")
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield full
            if inspect.isfunction(value):
                yield from signature_names(full, value)
            elif inspect.isclass(value):
                if "constructor is private" not in (value.__doc__ or "") and "__init__" in vars(
                    value
                ):
                    yield from signature_names(full, value)
                yield from (f"{full}.{member}" for member in vars(value) if member[0] != "_")


def flags():
    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"robofeed.cli.{command}").add_arguments(parser)
        yield f"command {command}"
        yield from (f"command {command} {flag}" for flag in parser._option_string_actions)


def keys(model: type[BaseModel]):
    schema = model.model_json_schema()
    for name, described in {"Profile": schema, **schema["$defs"]}.items():
        yield from (f"key {name}.{key}" for key in described.get("properties", ()))


def deployments():
    for described in yaml.safe_load(DEPLOYMENTS.read_bytes())["deployments"]:
        module, _, name = described["entrypoint"].rpartition(".")
        flow = getattr(import_module(module), name)
        yield f"deployment {flow.name}/{described['name']}"
        yield from (f"flow {flow.name}({parameter})" for parameter in flow.parameters.properties)
        yield from signature_names(f"{module}.{name}", flow.fn)


def public_names():
    return sorted({*python_names(), *flags(), *keys(Profile), *deployments()})


def test_the_public_names_are_those_listed():
    listed, present = set((HERE / "public-names.txt").read_text().splitlines()), set(public_names())
    assert not listed - present, "these were promised, and are gone"
    assert not present - listed, "these are new: add them to public-names.txt, or make them private"


@pytest.fixture(params=sorted((HERE / "stored").glob("version-*")), ids=lambda file: file.name)
def stored(request, tmp_path):
    """A store, a buffer and statistics of three ALOHA episodes, the last with raw frames."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def recorded():
    return [episode_arrays(number, steps, width=3) for number, steps in enumerate(LENGTHS)]


def test_a_released_store_opens_whole(stored, recorded):
    for episode, arrays in zip(robofeed.open_dataset(stored / "store"), recorded, strict=True):
        for key, values in arrays.items():
            np.testing.assert_array_equal(episode.array(key), values)
        steps = range(len(episode))
        assert [read_card(episode.frame("cam_high", step)) for step in steps] == list(steps)


def test_a_released_buffer_gives_every_sample(stored, recorded):
    seen = set()
    for sample in islice(BufferDataset(stored / "profile.yaml"), sum(LENGTHS)):
        number, step = int(sample["episode"].removeprefix("episode_")[0]), sample["step"]
        np.testing.assert_array_equal(sample["action"][0], recorded[number]["action"][step])
        assert read_card(sample["images"]["cam_high"][0]) == step
        seen.add((number, step))
    assert len(seen) == sum(LENGTHS)


def test_released_statistics_load(stored, recorded):
    actions = np.concatenate([arrays["action"] for arrays in recorded]).astype(np.float64)
    normal = robofeed.Normalizer.load(stored / "stats.json", "action", "mean_std").normalize(
        actions
    )
    np.testing.assert_allclose(normal, (actions - actions.mean(0)) / actions.std(0), rtol=1e-6)
