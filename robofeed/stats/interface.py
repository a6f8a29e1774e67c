"""`policy.json`: what a policy's inputs and outputs mean, for a robot without the recordings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from robofeed.data.loop import Batch
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError, combine_faults, explain_os_error
from robofeed.profile import SampleSettings
from robofeed.recipes.model import Piece
from robofeed.support.files import read_document, write_json
from robofeed.transforms.episodes import layout_of
from robofeed.transforms.layout import Layout

FILE = "policy.json"
"""It lies beside `stats.json`."""

_SCHEMA = "robofeed-policy"
_VERSION = 1
_PROBES = 5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Robot:
    """What one dataset's samples are made of."""

    state: Layout
    action: Layout
    cameras: tuple[str, ...]
    control_hz: float | None
    jpegs: tuple[str, ...] = field(compare=False)
    """The cameras that are stored as colour JPEGs, which are resized as they are decoded."""
    converted: tuple[str, ...] = field(compare=False)
    """The keys whose recorded values the recipe changes."""
    depths: Mapping[str, str] = field(compare=False)
    """The type of each camera that gives depth."""

    @classmethod
    def of(cls, episode: EpisodeReader) -> "Robot":
        pieces = episode.recipe.pieces
        keys = (p.key for p in pieces if p.scale or p.offset or p.clip or p.apply or _turns(p))
        layouts = layout_of(episode, "state"), layout_of(episode, "action")
        roles = episode.roles
        jpegs = tuple(role for role, own in roles.items() if own.codec == "jpeg" and not own.depth)
        depths = {role: own.dtype for role, own in roles.items() if own.depth}
        converted = tuple(dict.fromkeys(keys))
        return cls(*layouts, tuple(roles), episode.control_hz, jpegs, converted, depths)

    def with_cameras_of(self, other: "Robot") -> "Robot":
        return replace(
            self,
            cameras=tuple(dict.fromkeys(self.cameras + other.cameras)),
            jpegs=self.jpegs + tuple(role for role in other.jpegs if role not in self.cameras),
            depths={**other.depths, **self.depths},
        )

    def record(self) -> dict[str, Any]:
        return {**vars(self), "state": self.state.record(), "action": self.action.record()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Robot":
        state, action = (Layout.from_record(record[key]) for key in ("state", "action"))
        cameras, jpegs, converted = (tuple(record[k]) for k in ("cameras", "jpegs", "converted"))
        depths = dict(record["depths"])
        return cls(state, action, cameras, record["control_hz"], jpegs, converted, depths)


@dataclass(frozen=True)
class Interface:
    """A profile's `sample`, and the robot of each of its datasets."""

    settings: SampleSettings
    robots: Mapping[str, Robot]

    @classmethod
    def of(cls, settings: SampleSettings, tables: Sequence[EpisodeTable]) -> "Interface":
        """Open a few episodes of each dataset."""
        return cls(settings, {table.name: _robot(table) for table in tables})

    def save(self, file: Path) -> None:
        content = {
            "sample": self.settings.model_dump(mode="json"),
            "datasets": {name: robot.record() for name, robot in self.robots.items()},
        }
        write_json(file, {"schema": _SCHEMA, "version": _VERSION, **content})

    @classmethod
    def load(cls, file: Path) -> "Interface":
        fix = "Copy it again from where the policy was trained."
        try:
            content = read_document(file, schema=_SCHEMA, version=_VERSION, fix=fix)
            robots = {name: Robot.from_record(own) for name, own in content["datasets"].items()}
            return cls(SampleSettings.model_validate(content["sample"]), robots)
        except OSError as error:
            raise explain_os_error(error) from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{file}: it is damaged ({error!r}).", fix=fix) from None


def save_interface(folder: Path, settings: SampleSettings, tables: Sequence[EpisodeTable]) -> None:
    """Write the folder's `policy.json`. Data that gives no samples leaves none there."""
    try:
        interface = Interface.of(settings, tables)
    except DataError as fault:
        (folder / FILE).unlink(missing_ok=True)
        _log.info("There is no %s, which PolicyIO needs: %s", FILE, fault.message)
    else:
        interface.save(folder / FILE)


def _robot(table: EpisodeTable) -> Robot:
    """Take the cameras of all the probes, as an episode may lack one."""
    spaced = np.unique(np.linspace(0, len(table) - 1, min(_PROBES, len(table))).astype(int))
    batch = Batch(list(table.unfiltered().refs(table.rows[spaced])))
    if not (robots := [robot for _, robot in batch.map(Robot.of)]):
        raise combine_faults(batch.faults.values(), most=1)
    return reduce(Robot.with_cameras_of, robots)


def _turns(piece: Piece) -> bool:
    return piece.rotation is not None and piece.rotation.source != piece.rotation.target
