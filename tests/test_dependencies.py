"""pyproject.toml declares what the source imports, and Prefect's private parts stay in one file."""

import ast
import sys
import tomllib
from collections import defaultdict
from importlib.metadata import packages_distributions, version

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support.flows import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
BROUGHT_BY_THE_USER = {"lerobot", "robodm"}
"""`robofeed bench` imports these in the environment that `--reader_python` names."""
PUBLIC_PREFECT = {
    "prefect",
    "prefect.artifacts",
    "prefect.cache_policies",
    "prefect.client.schemas.actions",
    "prefect.client.schemas.filters",
    "prefect.client.schemas.objects",
    "prefect.context",
    "prefect.deployments.runner",
    "prefect.events",
    "prefect.exceptions",
    "prefect.flows",
    "prefect.runner",
    "prefect.runtime",
    "prefect.settings",
    "prefect.states",
    "prefect.types.entrypoint",
}


@pytest.fixture(scope="module")
def importers():
    """The source files that import each module, at their top or in a function."""
    found = defaultdict(set)
    for folder in ("robofeed", "flows", "tasks"):
        for file in (REPOSITORY / folder).rglob("*.py"):
            where = str(file.resolve().relative_to(REPOSITORY))
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    for alias in node.names:
                        found[alias.name].add(where)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    found[node.module].add(where)
    return found


def test_every_imported_package_is_declared(importers):
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    declared = {canonicalize_name(Requirement(r).name) for r in PROJECT["dependencies"] + extras}
    # An extra that is not installed is known only by its module's name.
    providers = {"mcap_protobuf": ["mcap-protobuf-support"]} | packages_distributions()
    undeclared = {}
    for module, files in importers.items():
        package = module.partition(".")[0]
        if package not in {"robofeed", *sys.stdlib_module_names, *BROUGHT_BY_THE_USER}:
            names = map(canonicalize_name, providers.get(package, [package]))
            if declared.isdisjoint(names):
                undeclared[package] = sorted(files)
    assert undeclared == {}


def test_prefect_is_bound_to_the_tested_minor_version():
    (prefect,) = (r for r in map(Requirement, PROJECT["dependencies"]) if r.name == "prefect")
    tested = Version(version("prefect"))
    assert tested in prefect.specifier
    assert f"{tested.major}.{tested.minor + 1}" not in prefect.specifier


def test_one_module_imports_prefects_private_parts(importers):
    private = [m for m in importers if m.partition(".")[0] == "prefect" and m not in PUBLIC_PREFECT]
    assert {file for module in private for file in importers[module]} == {
        "tasks/prefect_internals.py"
    }
