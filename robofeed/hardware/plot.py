"""Plot GPU utilisation and memory."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robofeed.support.files import staged


def plot_record(record: Mapping[str, Any], target: Path) -> None:
    """Write a PNG with a row for each GPU: utilisation beside memory, over time."""
    gpus, seconds = record["gpus"], max(record["seconds"], record["interval"])
    unit, scale = (
        ("hours", 3600) if seconds > 7200 else ("minutes", 60) if seconds > 180 else ("seconds", 1)
    )
    # A bare Figure needs no display, and leaves the pyplot state of a trainer alone.
    figure = Figure(figsize=(11, 0.7 + 2.1 * len(gpus)), dpi=110, layout="constrained")
    rows = figure.subplots(len(gpus), 2, sharex=True, squeeze=False)
    for (left, right), gpu in zip(rows, gpus, strict=True):
        _draw(left, gpu["utilisation"], scale, 1, "tab:blue")
        _draw(right, gpu["memory_mib"], scale, 1024, "tab:orange")
        left.set(ylabel="utilisation, %", ylim=(0, 104), xlim=(0, seconds / scale))
        right.set(ylabel="memory, GiB", ylim=(0, (gpu["memory_total_mib"] or 1024) / 1024 * 1.04))
        left.set_title(f"{gpu['name'] or 'GPU'}  {gpu['uuid'][:12]}", loc="left", fontsize=10)
        if gpu["utilisation_mean"] is not None:
            left.axhline(gpu["utilisation_mean"], color="0.2", linestyle="--", linewidth=0.8)
            figures = f"mean {gpu['utilisation_mean']:.1f}%, max {gpu['utilisation_max']}%"
            left.set_title(figures, loc="right", fontsize=9)
        if gpu["memory_mean_mib"] is not None:
            mean, most = gpu["memory_mean_mib"] / 1024, gpu["memory_max_mib"] / 1024
            right.set_title(f"mean {mean:.1f} GiB, max {most:.1f} GiB", loc="right", fontsize=9)
        if gpu["missed"]:
            missed = f"{gpu['missed']:,} of {gpu['readings']:,} readings failed"
            right.set_title(missed, loc="left", fontsize=9, color="tab:red")
    for axes in rows[-1]:
        axes.set_xlabel(f"{unit} since the start")
    with staged(target) as draft:
        figure.savefig(draft, format="png")


def _draw(axes: Axes, series: Mapping[str, Any], scale: float, unit: float, colour: str) -> None:
    """Plot each bucket's mean as a step and its range as a band; missing ones are gaps."""
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if not series["seconds"]:
        axes.text(0.5, 0.5, "unknown", ha="center", va="center", transform=axes.transAxes)
        return
    positions = [round(start / series["span"]) for start in series["seconds"]]
    edges = [position * series["span"] / scale for position in range(positions[-1] + 2)]
    values = {name: [math.nan] * (positions[-1] + 1) for name in ("min", "mean", "max")}
    for name, column in values.items():
        for position, value in zip(positions, series[name], strict=True):
            column[position] = value / unit
    axes.stairs(values["max"], edges, baseline=values["min"], fill=True, color=colour, alpha=0.2)
    axes.stairs(values["mean"], edges, baseline=None, color=colour, linewidth=1.2)
