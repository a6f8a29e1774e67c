"""The files of raw DROID: `DATE/EPISODE/` with `trajectory.h5`, its metadata and its videos."""

import re

from robofeed.support.sources import File, Folder

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_METADATA = re.compile(r"metadata_.*\.json")


def episode_folders(folder: Folder) -> list[Folder]:
    """List the episodes directly below a folder, or below its folders of dates."""
    found: list[Folder] = []
    for name, inner in folder.folders.items():
        candidates = [inner, *(inner.folders.values() if _DATE.fullmatch(name) else ())]
        found += filter(_is_episode, candidates)
    return found


def companions(folder: Folder) -> list[File]:
    """List an episode's metadata and the video of each camera's left lens."""
    folder = Folder(folder.path) if folder.only else folder
    files = [file for name, file in folder.files.items() if _METADATA.fullmatch(name)][:1]
    recordings = folder.folders.get("recordings")
    if videos := recordings and recordings.folders.get("MP4"):
        files += (f for n, f in videos.files.items() if n.endswith(".mp4") and "stereo" not in n)
    return files


def _is_episode(folder: Folder) -> bool:
    # ManiSkill has a `trajectory.h5` too.
    return "trajectory.h5" in folder.files and (
        "recordings" in folder.folders or any(map(_METADATA.fullmatch, folder.files))
    )
