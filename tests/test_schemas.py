"""The JSON Schemas for editors, judged by the jsonschema library."""

import json
import re
from argparse import Namespace

import pytest
from jsonschema import Draft7Validator

from robofeed.cli import init
from robofeed.errors import UsageError
from robofeed.profile.schemas import MODELS, schema_text
from robofeed.support.config import SHIPPED, check_settings, read_yaml

PROFILE, RECIPE = MODELS


def faults(schema_file, content):
    validator = Draft7Validator(json.loads(schema_file.read_text()))
    return [fault.message for fault in validator.iter_errors(content)]


def parsed(folder, text):
    (folder / "file.yaml").write_text(text)
    return read_yaml(folder / "file.yaml")[0]


@pytest.mark.parametrize("name", MODELS)
def test_the_committed_schema_is_that_of_the_model(name):
    assert (SHIPPED / name).read_text() == schema_text(MODELS[name]), "run `make schemas`"
    Draft7Validator.check_schema(json.loads((SHIPPED / name).read_text()))


@pytest.mark.parametrize("name", MODELS)
def test_every_key_is_explained_by_itself_or_by_what_it_holds(name):
    for key, entry in json.loads((SHIPPED / name).read_text())["properties"].items():
        assert "description" in entry or "$ref" in str(entry), key


@pytest.mark.parametrize(("name", "pattern"), [(PROFILE, "*.yaml"), (RECIPE, "recipes/**/*.yaml")])
def test_every_shipped_file_is_accepted(name, pattern):
    found = {
        file.name: faults(SHIPPED / name, read_yaml(file)[0]) for file in SHIPPED.glob(pattern)
    }
    assert len(found) >= 3 and found == {file: [] for file in found}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (PROFILE, "datasets: [a, {path: b, name: 7, include: '*', recipe: {state: x}}]"),
        (PROFILE, "{root: a, exclude: b, cluster: 'tcp://c', sample: {image_size: 224}}"),
        (PROFILE, "{root: a, sample: {image_size: [3, 4]}, preflight: {can: {interface: can0}}}"),
        (PROFILE, "{root: a, train: {command: python train.py}, buffer: ~, seed: ~}"),
        (RECIPE, "{state: a, action: {from: state, shift: 1}, instruction: b, keep_if: c}"),
        (RECIPE, "state: [a, {key: b, columns: '0:3', scale: 1/4.79, apply: smooth}]"),
        (RECIPE, "state: {key: b, columns: ['0:3', -1], offset: [1, 1/2, 1e3, 0], clip: [0, 1]}"),
        (RECIPE, "cameras: {a: front, b: {name: hand, flip: both}}"),
    ],
)
def test_the_schema_and_the_model_both_take_a_shorthand(tmp_path, name, text):
    content = parsed(tmp_path, text)
    check_settings(MODELS[name], content, "file")
    assert faults(SHIPPED / name, content) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (PROFILE, "{root: a, sede: 1}"),
        (PROFILE, "datasets: [{path: a, wieght: 2}]"),
        (PROFILE, "{root: a, recipe: {stat: x}}"),
        (PROFILE, "{root: a, feed: stream}"),
        (RECIPE, "stat: x"),
        (RECIPE, "state: [{key: a, colums: 1}]"),
        (RECIPE, "state: {key: a, columns: 0-3}"),
        (RECIPE, "state: {key: a, rotation: {from: quat, to: 6d}}"),
        (RECIPE, "state: {key: a, clip: [0, high]}"),
    ],
)
def test_the_schema_and_the_model_both_refuse_a_mistake(tmp_path, name, text):
    content = parsed(tmp_path, text)
    with pytest.raises(UsageError):
        check_settings(MODELS[name], content, "file")
    assert faults(SHIPPED / name, content)


def test_each_profile_names_a_schema_beside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init.run(Namespace())
    for file in (tmp_path / "pretrain.yaml", tmp_path / "finetune.yaml", *SHIPPED.glob("*.yaml")):
        named = re.match(r"# yaml-language-server: \$schema=(.*)", file.read_text())[1]
        assert faults(file.parent / named, read_yaml(file)[0]) == []
    assert (tmp_path / RECIPE).is_file()
