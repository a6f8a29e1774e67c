"""A contact sheet: frames as a trainer would get them, above the state and action curves."""

import logging
import warnings
from collections.abc import Mapping, Sequence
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
from robofeed.inspection.topic_chart import charted, draw_topics
from robofeed.inspection.topics import TopicInfo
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
_INCHES_WIDE, _INCHES_A_ROW, _INCHES_A_TOPIC = 14.0, 1.9, 0.22
_LEGEND_LETTERS = 180
_log = logging.getLogger(__name__)


class _Sheet(NamedTuple):
    title: str
    episode: EpisodeReader
    cameras: list[str]
    curves: dict[str, Array]
    names: Mapping[str, Sequence[str] | None] = {}
    """Of each curve's columns."""
    topics: Sequence[TopicInfo] = ()
    used: Sequence[str] = ()
    """The topics that the steps are made of."""

    @property
    def rows(self) -> int:
        return max(len(self.cameras) + len(self.curves), 1)

    @property
    def inches(self) -> tuple[float, float]:
        """The heights of the frames and curves, and of the chart of topics."""
        lines = len(charted(self.topics, self.used))
        blank = lines and not (self.cameras or self.curves)
        return 0 if blank else self.rows * _INCHES_A_ROW, lines and 1 + lines * _INCHES_A_TOPIC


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
    heights = [sum(sheet.inches) + 0.5 for sheet in sheets]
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
    lines = (f"{overview.name}: {episode.id}", example.instruction[:160])
    title = "\n".join(map(one_line, filter(None, lines)))
    fields, bag = [field for field in FIELDS if example.fields[field]], example.bag
    if bag and not bag.clock:
        if not overview.guessed:
            return _Sheet(title, episode, [], {}, topics=bag.topics)
        episode, title = overview.guessed, f"{title}, by the recipe that inspect suggests"
        fields = [field for field in FIELDS if getattr(episode.recipe, field)]
    labels = {f"{field}: {', '.join(source_keys(episode, field))}": field for field in fields}
    curves = {label: episode.vectors(field).placed() for label, field in labels.items()}
    names = {label: episode.names(field) for label, field in labels.items()}
    for key in [] if curves or bag else vector_keys(episode.recording)[:_MOST_CURVES]:
        values = episode.at_steps(key)
        if values.dtype != object:
            curves[key] = values.reshape(len(values), -1)
    roles = [role for view in example.cameras for role in view.roles]
    cameras = roles or [view.camera.name for view in example.cameras]
    sheet = _Sheet(title, episode, cameras[:_MOST_CAMERAS], curves, names)
    if not (bag and episode.alignment):
        return sheet
    used = [track.topic for track in episode.alignment.tracks]
    return sheet._replace(topics=bag.topics, used=used)


def _frame(episode: EpisodeReader, name: str, step: int) -> Array | None:
    """Give None where a bag's camera has no recent frame, as one that is not in use may."""
    if not episode.alignment:
        return episode.frame(name, step)
    camera = episode.camera(name)
    row = int(episode.alignment.index(camera.key)[episode.recorded_steps[step]])
    return None if row < 0 else episode.pixels(camera, row)


def _draw(panel: "SubFigure", sheet: _Sheet) -> None:
    panel.suptitle(sheet.title, fontsize=11)
    if not sheet.topics:
        _draw_steps(panel, sheet)
        return
    if sheet.inches[0]:
        above, panel = panel.subfigures(2, 1, squeeze=False, height_ratios=sheet.inches).flat
        _draw_steps(above, sheet)
    draw_topics(panel.add_subplot(), sheet.episode, sheet.topics, sheet.used)


def _draw_steps(panel: "SubFigure", sheet: _Sheet) -> None:
    from matplotlib import colormaps

    grid = panel.add_gridspec(sheet.rows, _COLUMNS)
    steps = np.unique(np.linspace(0, len(sheet.episode) - 1, _COLUMNS).round().astype(int))
    for row, camera in enumerate(sheet.cameras):
        for column, step in enumerate(steps.tolist()):
            axes = panel.add_subplot(grid[row, column], xticks=[], yticks=[])
            axes.set_title(f"step {step}" if row == 0 else "")
            axes.set_ylabel(one_line(camera)[-26:] if column == 0 else "")
            try:
                if (pixels := _frame(sheet.episode, camera, step)) is None:
                    axes.text(0.5, 0.5, "no recent frame", ha="center")
                else:
                    axes.imshow(_thumbnail(pixels))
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
        for cut in sheet.episode.timeline.cuts:
            axes.axvline(cut - 0.5, color="tab:red", linewidth=0.8, linestyle="--")
        axes.margins(x=0.005)
        axes.set_title(one_line(label)[:160], loc="left")
        axes.set_xlabel("step" if row == sheet.rows - 1 else "")
        if 0 < len(lines) <= _MOST_IN_LEGEND:
            names = [one_line(name) for name in sheet.names.get(label) or ()]
            if not names or sum(map(len, names)) + 4 * len(names) + len(label) > _LEGEND_LETTERS:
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
