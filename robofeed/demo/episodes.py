"""The generated episodes that the shipped profiles read."""

import shutil
from collections.abc import Callable
from pathlib import Path

from robofeed.profile import Profile
from robofeed.support.files import locked

_EPISODES = 120
_SHARDS = 4
_HELD_OUT = 30


def demo_notice(profile: Profile) -> str:
    return (
        f"This run is on generated demo data ({profile.root}). For your own recordings, set "
        "ROBOFEED_DATA or edit `root` in the profile."
    )


def ensure_episodes(folder: Path) -> None:
    """Generate an HDF5 and an RLDS dataset atomically, unless `folder` exists."""
    from robofeed.demo.reach import takes
    from robofeed.demo.writers import rlds_steps, write_aloha, write_rlds

    def write(draft: Path) -> None:
        write_aloha(draft / "reach_hdf5", takes(_EPISODES, seed=0, swap_channels=True))
        shards = [map(rlds_steps, takes(_EPISODES // _SHARDS, seed=1 + n)) for n in range(_SHARDS)]
        held_out = [map(rlds_steps, takes(_HELD_OUT, seed=100))]
        write_rlds(draft / "reach_rlds", {"train": shards, "val": held_out})

    _generate(folder, write)


def ensure_faulty_batch(folder: Path) -> None:
    """Generate the episodes with planted faults atomically, unless `folder` exists."""
    from robofeed.demo.batch import faulty_batch
    from robofeed.demo.writers import write_aloha

    _generate(folder, lambda draft: write_aloha(draft, faulty_batch()))


def _generate(folder: Path, write: Callable[[Path], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f".{folder.name}.lock")):
        if folder.exists():
            return
        draft = folder.with_name(f".{folder.name}.partial")
        if draft.exists():
            shutil.rmtree(draft)
        write(draft)
        draft.rename(folder)
