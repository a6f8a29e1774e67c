"""The folder that records one training run."""

import itertools
import pickle
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from robofeed import __version__
from robofeed.data.dataset import Dataset
from robofeed.data.spec import DatasetSpec
from robofeed.hardware.findings import Finding
from robofeed.hardware.monitor import GpuUsage
from robofeed.profile import Profile
from robofeed.stats.document import Document
from robofeed.support.files import staged, write_json
from robofeed.support.text import Table
from robofeed.training.preflight import preflight_record


class RunFolder:
    """What a job was given and what came of it. docs/training.md lists the files."""

    def __init__(self, profile: Profile, command: Sequence[str]) -> None:
        self.path = _new_folder(Path(profile.output, "training"))
        self._profile = profile
        self._record: dict[str, Any] = {
            "schema": "robofeed-run",
            "version": 1,
            "robofeed": __version__,
            "command": list(command),
            "working_directory": str(Path.cwd()),
        }
        with staged(self.path / "profile.yaml") as draft:
            resolved = profile.model_dump(mode="json", by_alias=True, exclude_unset=True)
            text = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
            draft.write_text(text, encoding="utf-8")
        self.note()

    @property
    def environment(self) -> Mapping[str, str]:
        """How the job finds its profile, its statistics and this folder."""
        return {
            "ROBOFEED_PROFILE": str(self.path / "profile.yaml"),
            "ROBOFEED_STATS": str(self.path / "stats.json"),
            "ROBOFEED_RUN_DIR": str(self.path),
        }

    def note(self, **facts: Any) -> None:
        self._record |= facts
        write_json(self.path / "run.json", self._record)

    def table(self, gpus: Sequence[GpuUsage]) -> Table:
        rows = [
            ("folder", str(self.path)),
            ("command", shlex.join(self._record["command"])),
            ("exit status", str(self._record["status"])),
            ("seconds", f"{self._record['seconds']:,}"),
            *((gpu.uuid, str(gpu)) for gpu in gpus),
        ]
        return Table("Training run", ("", ""), rows)

    def keep_preflight(self, findings: Sequence[Finding]) -> None:
        write_json(self.path / "preflight.json", preflight_record(findings))

    def keep_data(self, specs: Sequence[DatasetSpec]) -> None:
        """Keep the statistics, the data's fingerprints, and the pose to start the robot from."""
        with staged(self.path / "stats.json") as draft:
            draft.write_bytes(self._profile.stats_file.read_bytes())
        datasets = Document.load(self.path / "stats.json").datasets
        first = Dataset(specs[0].training())[0]
        pose = {"init_joint": first.state[0], "init_action": first.action[0]}
        with staged(self.path / "key_info.pkl") as draft:  # The form that ACT's trainers read.
            draft.write_bytes(pickle.dumps({"init_info": pose}, protocol=4))
        self.note(
            fingerprints={name: found.about["fingerprint"] for name, found in datasets.items()},
            init_episode=f"{specs[0].name}/{first.id}",
            **{name: values.tolist() for name, values in pose.items()},
        )


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for count in itertools.count(1):
        folder = parent / (stamp if count == 1 else f"{stamp}-{count}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder
