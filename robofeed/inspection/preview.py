"""A contact sheet: frames as a trainer would get them, above the state and action curves."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError, UsageError, explain_os_error
from robofeed.images import frames
from robofeed.images.frames import Array
from robofeed.inspection.overview import Overview
from robofeed.inspection.report import one_line
from robofeed.inspection.signals import source_keys, vector_keys
from robofeed.support.files import staged

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")

_MOST_DATASETS = 4
_MOST_CAMERAS = 8
_MOST_CURVES = 4
_MOST_IN_LEGEND = 20
_COLUMNS = 6
_THUMBNAIL = 320
_INCHES_WIDE, _INCHES_A_ROW = 14.0, 1.9
_log = logging.getLogger(__name__)


class _Sheet(NamedTuple):
    title: str
    episode: EpisodeReader
    cameras: list[str]
    curves: dict[str, Array]

    @property
    def rows(self) -> int:
        return max(len(self.cameras) + len(self.curves), 1)


def check_preview_name(file: Path) -> None:
    if file.suffix.lower() not in SUFFIXES:
        raise UsageError(
            f"{file}: a preview is a picture.",
            fix=f"End its name with one of {', '.join(SUFFIXES)}.",
        )


def write_preview(overviews: Sequence[Overview], file: Path) -> None:
    """Draw the first readable episode of each dataset, one below the other."""
    import matplotlib
    from matplotlib.figure import Figure

    check_preview_name(file)
    readable = [overview for overview in overviews if overview.episode is not None]
    if not readable:
        raise DataError(f"{file}: there is no episode to draw.", fix="See `robofeed check`.")
    if len(readable) > _MOST_DATASETS:
        _log.warning(
            "The preview shows the first %d of %d datasets.", _MOST_DATASETS, len(readable)
        )
    sheets = [_sheet(overview) for overview in readable[:_MOST_DATASETS]]
    heights = [sheet.rows * _INCHES_A_ROW + 0.5 for sheet in sheets]
    # Names are the dataset's: a dollar sign is no formula, and a font may lack their letters.
    settings: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(_INCHES_WIDE, sum(heights)), layout="constrained")
        panels = figure.subfigures(len(sheets), 1, squeeze=False, height_ratios=heights)
        for panel, sheet in zip(panels.flat, sheets, strict=True):
            _draw(panel, sheet)
        try:
            with staged(file) as draft:
                figure.savefig(draft, format=file.suffix[1:].lower(), dpi=100)
        except OSError as error:
            raise explain_os_error(error, file) from error


def _sheet(overview: Overview) -> _Sheet:
    episode, example = overview.episode, overview.example
    assert episode is not None and example is not None
    curves = {
        f"{field}: {', '.join(source_keys(episode, field))}": episode.vectors(field).placed()
        for field in FIELDS
        if example.fields[field]
    }
    for key in [] if curves else vector_keys(episode.recording)[:_MOST_CURVES]:
        values = episode.at_steps(key)
        if values.dtype != object:
            curves[key] = values.reshape(len(values), -1)
    roles = [role for view in example.cameras for role in view.roles]
    cameras = roles or [view.camera.name for view in example.cameras]
    lines = (f"{overview.name}: {episode.id}", example.instruction[:160])
    title = "\n".join(map(one_line, filter(None, lines)))
    return _Sheet(title, episode, cameras[:_MOST_CAMERAS], curves)


def _draw(panel: "SubFigure", sheet: _Sheet) -> None:
    from matplotlib import colormaps

    panel.suptitle(sheet.title, fontsize=11)
    grid = panel.add_gridspec(sheet.rows, _COLUMNS)
    steps = np.unique(np.linspace(0, len(sheet.episode) - 1, _COLUMNS).round().astype(int))
    for row, camera in enumerate(sheet.cameras):
        for column, step in enumerate(steps.tolist()):
            axes = panel.add_subplot(grid[row, column], xticks=[], yticks=[])
            axes.set_title(f"step {step}" if row == 0 else "")
            axes.set_ylabel(one_line(camera)[-26:] if column == 0 else "")
            try:
                axes.imshow(_thumbnail(sheet.episode.frame(camera, step)))
            except DataError as fault:
                _log.warning("%s", fault.message)
                axes.text(0.5, 0.5, "cannot be read", ha="center", color="red")
    for row, (label, values) in enumerate(sheet.curves.items(), len(sheet.cameras)):
        axes = panel.add_subplot(grid[row, :])
        axes.set_prop_cycle(
            color=[colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
        )
        lines = axes.plot(values.astype(np.float64), linewidth=1)
        for step in steps if sheet.cameras else ():
            axes.axvline(step, color="0.85", linewidth=0.8, zorder=0)
        axes.margins(x=0.005)
        axes.set_title(one_line(label)[:160], loc="left")
        axes.set_xlabel("step" if row == sheet.rows - 1 else "")
        if 0 < len(lines) <= _MOST_IN_LEGEND:
            names = [str(column) for column in range(len(lines))]
            axes.legend(
                lines,
                names,
                ncols=len(lines),
                loc="lower right",
                bbox_to_anchor=(1, 1),
                fontsize=7,
                frameon=False,
                borderaxespad=0,
                handlelength=1,
                columnspacing=0.8,
            )


def _thumbnail(pixels: Array) -> Array:
    scale = min(1.0, _THUMBNAIL / max(pixels.shape[:2]))
    small = frames.resize(pixels, *(max(1, round(side * scale)) for side in pixels.shape[:2]))
    return small if small.dtype == np.uint8 and small.shape[2] == 3 else small[..., 0]
