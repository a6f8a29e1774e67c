"""`robofeed init`."""

import argparse
from pathlib import Path

from robofeed.support.files import staged

_PACKAGE = Path(__file__).parent.parent
_FILES = (
    "configs/pretrain.yaml",
    "configs/finetune.yaml",
    "configs/profile.schema.json",
    "configs/recipe.schema.json",
    "deployments/prefect.yaml",
    "deployments/prefect.toml",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has no flags."""


def run(options: argparse.Namespace) -> int:
    for shipped in _FILES:
        target = Path(Path(shipped).name)
        if target.exists() or target.is_symlink():
            print(f"Kept {target}, which is already here.")
            continue
        with staged(target) as draft:
            draft.write_bytes((_PACKAGE / shipped).read_bytes())
        print(f"Wrote {target}")
    print("Next: point `root` in pretrain.yaml at your recordings, and run `robofeed stats`.")
    return 0
