"""List a LeRobot dataset from the files that are there, and note where `meta` disagrees."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from robofeed.formats.base import Contents, Entry, Part
from robofeed.formats.lerobot import paths
from robofeed.formats.lerobot.clips import Clip, find_overlaps
from robofeed.formats.lerobot.episode_rows import EpisodeRows, find_episode_rows
from robofeed.formats.lerobot.metadata import FeatureInfo, read_episodes, read_info, read_tasks
from robofeed.formats.lerobot.mismatches import Mismatches, compare_features
from robofeed.formats.lerobot.names import find_names, read_modality
from robofeed.formats.lerobot.paths import Template
from robofeed.formats.lerobot.pixels import DepthScale
from robofeed.formats.lerobot.recording import EpisodeInfo, FileReader, VideoCamera
from robofeed.support.files import digest
from robofeed.support.sources import File, Folder

_SCAN_THREADS = 4  # Hides the latency of network mounts.
_PLACES = ("data/", "videos/", "meta/", "dataset_from_index", "dataset_to_index")


class Scanner:
    """Lists one dataset's parts, collecting notes on the way."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._notes: list[str] = []
        self._issues = Mismatches()
        self._info = read_info(folder)
        self._data = self._template("data_path", paths.V2_DATA, paths.V3_DATA)
        self._packed = "episode_index" not in self._data.fields
        self._version = self._info.codebase_version
        if self._packed != (self._version == "v3.0"):
            self._version = "v3.0" if self._packed else "v2.1"
            said = f"meta/info.json says {self._info.codebase_version}"
            self._notes.append(f"{said}, but the files are laid out as {self._version}.")
        self._tasks = read_tasks(folder, self._packed, self._notes)
        self._records = read_episodes(folder, self._packed, self._notes)
        self._splits = self._info.split_ranges(self._notes)
        usual = paths.V3_VIDEO if self._packed else paths.V2_VIDEO
        self._video = self._template("video_path", usual)
        self._videos = {
            self._video_place(fields): file for _, file, fields in self._matching(self._video)
        }
        self._cameras = self._video_cameras()
        self._names = find_names(self._info.features, read_modality(folder, self._notes))
        self._names_digest = digest(self._names) if self._names else ""

    def contents(self) -> Contents:
        files = list(self._matching(self._data))
        with ThreadPoolExecutor(_SCAN_THREADS) as pool:
            contents = list(pool.map(find_episode_rows, (file for _, file, _ in files)))
        found = [
            self._episodes(name, fields, runs)
            for (name, _, fields), runs in zip(files, contents, strict=True)
        ]
        _keep_one_of_each(found, [name for name, _, _ in files])
        for key in self._cameras if self._packed else ():
            self._mark_overlaps(found, key)
        users = Counter(c.file for held in found for e in held.values() for c in e.clips.values())
        parts = [
            self._part(name, file, episodes, users)
            for (name, file, _), episodes in zip(files, found, strict=True)
            if episodes
        ]
        self._compare_totals({n: episode for held in found for n, episode in held.items()})
        features = compare_features(self._info, parts)
        return Contents(parts, [*self._notes, *self._issues.notes(), *features])

    def _template(self, setting: str, *usual: Template) -> Template:
        """Use the path in `info.json`, unless it matches no file and a default path does."""
        stated = getattr(self._info, setting)
        choices = [Template(stated), *usual] if stated else list(usual)
        chosen = next((choice for choice in choices if choice.fits(self._folder)), choices[0])
        if stated and chosen.text != stated:
            self._notes.append(f"No file fits the {setting} of meta/info.json; read {chosen.text}.")
        return chosen

    def _matching(self, template: Template) -> Iterator[tuple[str, File, dict[str, Any]]]:
        for name, file in template.candidates(self._folder):
            if (fields := template.match(name)) is None:
                self._issues.add(f"file(s) were passed over, as they are not {template.text}", name)
            else:
                yield name, file, fields

    def _video_place(self, fields: dict[str, Any]) -> tuple[Any, ...]:
        names = ("chunk_index", "file_index") if self._packed else ("episode_index",)
        return fields.get("video_key", ""), *(fields.get(name, 0) for name in names)

    def _video_cameras(self) -> dict[str, VideoCamera]:
        """Return the cameras that have video files, whether or not `info.json` lists them."""
        features = self._info.features
        declared = [key for key, feature in features.items() if feature.dtype == "video"]
        present = dict.fromkeys(place[0] for place in self._videos)
        cameras = {}
        for key in dict.fromkeys([*declared, *present]):
            if key not in present:
                self._notes.append(f"Left out the camera '{key}', as it has no videos at all.")
                continue
            if key not in declared:
                timed = (f"videos/{key}/from_timestamp" in r for r in self._records.values())
                if self._packed and not any(timed):
                    self._notes.append(f"Passed over the videos of '{key}', which no episode has.")
                    continue
                self._notes.append(f"The camera '{key}' has videos, but is not in meta/info.json.")
            feature = features.get(key, FeatureInfo())
            codec, depth = feature.details.get("codec"), DepthScale.declared(feature.details)
            stated = not depth or DepthScale.is_stated(feature.details)
            if not stated:
                self._notes.append(
                    f"meta/info.json gives no scale for the depth video '{key}'. If it has 12 "
                    "bits, LeRobot's default is used; otherwise its values have no known unit."
                )
            cameras[key] = VideoCamera(str(codec or "unknown"), *feature.frame_size, depth, stated)
        return cameras

    def _mark_overlaps(self, files: list[dict[int | str, EpisodeInfo]], key: str) -> None:
        """Mark the episodes that share frames. Nothing tells which of them is the right one."""
        period, homes, used = 1 / (self._info.fps or 30), {}, {}
        for episodes in files:
            for number, episode in episodes.items():
                if clip := episode.clips.get(key):
                    end = min(clip.end, clip.start + len(episode.rows) * period)
                    homes[number], used[number] = episodes, clip._replace(end=end)
        for number, other in find_overlaps(used, period).items():
            episode = homes[number][number]
            homes[number][number] = episode._replace(overlaps={**episode.overlaps, key: _id(other)})
            what = f"episode(s) share frames of '{key}' with another, and give all but those"
            self._issues.add(what, _id(number))

    def _episodes(
        self, name: str, fields: dict[str, Any], runs: list[EpisodeRows] | str
    ) -> dict[int | str, EpisodeInfo]:
        """Describe a file's episodes by number. For a damaged file, use those listed in `meta`."""
        if self._packed and not isinstance(runs, str):
            numbers = [run.episode for run in runs if run.episode is not None]
            if len(numbers) < len(runs):
                runs = "it has no column 'episode_index'"
            elif len(set(numbers)) < len(numbers):
                runs = "the rows of its episodes are mixed together"
            else:
                pairs = zip(numbers, runs, strict=True)
                return {number: self._describe(number, run, fields) for number, run in pairs}
        elif not self._packed and not runs:
            runs = "the file has no rows"
        if isinstance(runs, str):
            damaged = EpisodeInfo(range(0), {}, "", {}, damage=runs)
            return dict.fromkeys(self._listed_in(fields) or [name], damaged)
        number = fields["episode_index"]  # The file's name pairs it with its videos.
        if any(run.episode not in (number, None) for run in runs):
            self._issues.add("file(s) have an 'episode_index' other than that of their name", name)
        tasks = tuple(dict.fromkeys(task for run in runs for task in run.tasks))
        whole = EpisodeRows(number, range(runs[-1].rows.stop), tasks)
        return {number: self._describe(number, whole, fields)}

    def _listed_in(self, fields: dict[str, Any]) -> list[int | str]:
        if not self._packed:
            return [fields["episode_index"]]
        return [
            number
            for number, record in self._records.items()
            if all(record.get(f"data/{field}") == value for field, value in fields.items())
        ]

    def _describe(self, number: int, run: EpisodeRows, fields: dict[str, Any]) -> EpisodeInfo:
        record, issues = self._records.get(number, {}), self._issues
        if not record and self._records:
            issues.add("episode(s) have rows, but are not in the list of episodes", _id(number))
        if record.get("length", len(run.rows)) != len(run.rows):
            example = f"{_id(number)} ({len(run.rows)} rows, not {record['length']})"
            issues.add("episode(s) are not of the length in the list of episodes", example)

        listed = record.get("tasks") if isinstance(record.get("tasks"), list) else []
        tasks = {str(task): self._tasks[task] for task in run.tasks if task in self._tasks}
        instruction = tasks.get(str(run.tasks[0])) if run.tasks else None
        if instruction is None:
            instruction = str(listed[0]) if listed else ""
            if run.tasks and self._tasks:
                issues.add(
                    "episode(s) have a 'task_index' that is not in the list of tasks", _id(number)
                )
        elif listed and instruction not in listed:
            what = "episode(s) have another task in the list of episodes than by their 'task_index'"
            issues.add(what, _id(number))

        said = {"robot_type": self._info.robot_type, **record, "tasks": tasks}
        attributes = {
            key: value
            for key, value in said.items()
            if value is not None and key not in ("episode_index", "length")
            if not key.startswith(_PLACES)
        }
        clips = {key: self._clip(key, record, fields) for key in self._cameras}
        if not all(clip and clip.file.size >= 0 for clip in clips.values()):
            issues.add("episode(s) lack a video, and give all but its frames", _id(number))
        return EpisodeInfo(run.rows, {k: c for k, c in clips.items() if c}, instruction, attributes)

    def _clip(self, key: str, record: dict[str, Any], fields: dict[str, Any]) -> Clip | None:
        times: list[Any] = []
        if self._packed:
            fields = {n: record.get(f"videos/{key}/{n}") for n in ("chunk_index", "file_index")}
            times = [record.get(f"videos/{key}/{end}_timestamp") for end in ("from", "to")]
            if not all(
                isinstance(n, int | float) and 0 <= n < 1e9 for n in (*fields.values(), *times)
            ):
                return None
            fields = {name: int(value) for name, value in fields.items()}
        fields = {**fields, "video_key": key}
        file = self._videos.get(self._video_place(fields))
        return Clip(file or File(str(self._folder.path / self._video.fill(fields)), -1, 0), *times)

    def _part(
        self, name: str, file: File, episodes: dict[int | str, EpisodeInfo], users: Counter[File]
    ) -> Part:
        entries = []
        for number in episodes:
            splits = tuple(
                s for s, r in self._splits.items() if type(number) is int and number in r
            )
            if self._splits and not splits:
                self._issues.add("episode(s) are in no split of meta/info.json", _id(number))
            locator = str(number) if self._packed and number != name else ""
            entries.append(Entry(_id(number), locator, splits))
        clips = [clip for episode in episodes.values() for clip in episode.clips.values()]
        size = max(file.size, 0) + sum(max(clip.file.size, 0) // users[clip.file] for clip in clips)
        said = [
            [self._version, self._info.fps, {k: c.depth for k, c in self._cameras.items()}],
            [entry.splits for entry in entries],
            [(e.instruction, json.dumps(e.attributes, default=repr)) for e in episodes.values()],
            [clip[1:] for clip in clips],
            *(episode.overlaps for episode in episodes.values() if episode.overlaps),
        ]
        described = {_id(number): episode for number, episode in episodes.items()}
        info = self._info
        reader = FileReader(
            self._version, info.fps, self._cameras, info.features, self._names, described
        )
        videos = tuple(dict.fromkeys(clip.file for clip in clips))
        # LeRobot rewrites `meta` for each new episode, so hash its content and ignore its mtime.
        digests = digest(said), self._names_digest
        return Part(name, file, tuple(entries), reader, size // len(entries), videos, *digests)

    def _compare_totals(self, episodes: dict[int | str, EpisodeInfo]) -> None:
        for number in self._records:
            if number not in episodes:
                self._issues.add("listed episode(s) have no rows, and are left out", _id(number))
        totals = {"episodes": (self._info.total_episodes, len(episodes))}
        if not any(episode.damage for episode in episodes.values()):
            totals["frames"] = self._info.total_frames, sum(len(e.rows) for e in episodes.values())
        for what, (said, counted) in totals.items():
            if said not in (None, counted):
                self._notes.append(f"meta/info.json counts {said} {what}, but there are {counted}.")


def _id(number: int | str) -> str:
    """Return an episode's id, which is the same in every LeRobot version."""
    return number if isinstance(number, str) else f"episode_{number:06d}"


def _keep_one_of_each(files: list[dict[int | str, EpisodeInfo]], names: list[str]) -> None:
    """List an episode that has rows in two files once, as damaged: either may be incomplete."""
    homes: dict[int | str, list[int]] = defaultdict(list)
    for index, episodes in enumerate(files):
        for number in episodes:
            homes[number].append(index)
    for number, (first, *others) in homes.items():
        for other in others:
            damage = f"{names[other]} also has rows of this episode"
            files[first][number] = files[other].pop(number)._replace(damage=damage, clips={})
