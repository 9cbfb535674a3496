"""A sweep's curves drawn with matplotlib, fit to print."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from burn_telemetry._compare.bands import Curves, Line
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.keys import text_of
from burn_telemetry._compare.short_names import short_keys, short_values
from burn_telemetry._compare.thinning import thin
from burn_telemetry._compare.wording import format_of, unit_of
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import printable, warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

MATPLOTLIB = {"matplotlib": "burn-telemetry[plot]"}
FORMATS = ("pdf", "svg", "png")
BANDS = {"std": "mean ± std", "ci": "mean and 95% interval"}
#: In inches: a panel that is legible in one column of a two-column page.
_PANEL = (4.2, 3.0)

# Okabe and Ito's colours for colour-blind readers, without the yellow, which is faint on paper.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Lines differ in dashes too, so that they can be told apart in grey.
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
# One for each of the dashes, which a line of a single point cannot show.
_MARKERS = ("o", "s", "^", "D")
_LONGEST_LEGEND = len(_COLORS) * len(_DASHES)
# The characters that fit across a panel in a legend, and how many of them a line's sample takes.
_LEGEND_WIDTH, _SAMPLE_WIDTH = 64, 8
_POINTS_A_LINE, _FEW_POINTS = 4000, 12
_TIME_UNITS = (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))


def new_axes() -> Axes:
    """In a figure of pyplot's, which a notebook shows."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=_PANEL, layout="constrained")[1]


def make_room(ax: Axes) -> None:
    """Makes the figure of `new_axes` taller by the legend, if that stands above the curves."""
    if (legend := ax.get_legend()) is not None:
        box, figure = legend.get_window_extent(), ax.figure.figure
        if box.y0 >= ax.bbox.y1:
            figure.set_figheight(_PANEL[1] + box.height / figure.dpi)


def draw(
    curves: Curves,
    entries: Sequence[Entry],
    ax: Axes,
    *,
    band: str = "std",
    log: bool = False,
    legend: bool = True,
) -> None:
    from matplotlib import ticker

    if band not in BANDS:
        raise TelemetryError(f"the band must be 'std' or 'ci', not {band!r}")
    x_label, x_unit = _x_axis(curves)
    keys = _telling_keys(curves)
    handles, is_cut = [], False
    most = max(line.band.n.max() for line in curves.lines)
    looks = zip(curves.lines, _labels(curves.lines, keys), _pens(curves.lines, keys), strict=True)
    for line, label, (color, dashes) in looks:
        x, mean, std, _ = line.band
        low, high = line.band.interval() if band == "ci" else (mean - std, mean + std)
        if log and (low <= 0).any():  # it would fill the panel down to the axis
            low, is_cut = np.where(low <= 0, mean, low), True
        kept = thin(mean, _POINTS_A_LINE)[0]
        handles += ax.plot(
            x[kept] / x_unit,
            np.where(np.isfinite(mean[kept]), mean[kept], np.nan),
            color=color,
            linestyle=dashes,
            linewidth=1.4 if len(kept) < 500 else 0.9,
            marker=_MARKERS[_DASHES.index(dashes)] if len(kept) <= _FEW_POINTS else "",
            markersize=4,
            label=(label or curves.metric) + _shortfall(line, most),
        )
        if np.isfinite(std).any():
            kept = np.union1d(*(thin(edge, _POINTS_A_LINE // 2)[0] for edge in (low, high)))
            ax.fill_between(x[kept] / x_unit, low[kept], high[kept], color=color, alpha=0.2, lw=0.3)

    unit = unit_of(entries, curves.metric)
    # Without `parse_math`, what stands between two dollar signs in a name would be run as TeX.
    ax.set_xlabel(printable(x_label), parse_math=False)
    ax.set_ylabel(printable(curves.metric + (f" ({unit})" if unit else "")), parse_math=False)
    if is_cut:
        note = "Where a band reaches 0, only its upper half is drawn."
        ax.annotate(note, (0.5, -0.3), xycoords=ax.xaxis.label, ha="center", va="top", size=7)
    if log:
        ax.set_yscale("log")
        bottom, top = ax.get_ylim()
        if top < 10 * bottom:  # within one decade, 3 reads better than 3 times 10 to the 0
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter("{x:g}")
            ax.yaxis.grid(True, "minor", color="0.9", linewidth=0.6)
    elif str(format_of(entries, curves.metric)).endswith("%"):
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    is_whole = all(line.band.x.dtype.kind in "iu" for line in curves.lines)
    ax.xaxis.set_major_locator(
        ticker.MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], integer=is_whole)
    )
    ax.xaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: _short(value, ax)))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(True, color="0.9", linewidth=0.6)
    ax.set_axisbelow(True)
    if legend:
        _add_legend(ax, curves, handles, band)


def save(
    panels: Sequence[Curves], entries: Sequence[Entry], path: Path, form: str, **style: Any
) -> None:
    """One figure with `panels` side by side, and no window."""
    import matplotlib
    from matplotlib.figure import Figure

    # Publishers refuse matplotlib's default Type 3 fonts, and 42 embeds TrueType ones.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure = Figure((_PANEL[0] * len(panels), _PANEL[1]))
        axes = figure.subplots(1, len(panels), squeeze=False, gridspec_kw={"wspace": 0.32})[0]
        alike = all(_legend_facts(panel) == _legend_facts(panels[0]) for panel in panels)
        for ax, panel in zip(axes, panels, strict=True):
            draw(panel, entries, ax, legend=not alike or panel is panels[-1], **style)
        figure.savefig(path, format=form, dpi=300, bbox_inches="tight", pad_inches=0.03)


def _legend_facts(curves: Curves) -> list[tuple[Any, ...]]:
    return [(line.values, line.band.n.max(), line.planned) for line in curves.lines]


def _shortfall(line: Line, most: int) -> str:
    """For the label of a line that lost runs, or has fewer than the `most` that any has."""
    if (n := line.band.n.max()) < line.planned:
        return f" (n = {n} of {line.planned})"
    return f" (n = {n})" if n < most else ""


def _x_axis(curves: Curves) -> tuple[str, int]:
    """Its label, and how many of the clock's units one of the axis has."""
    if curves.clock != "elapsed":
        return curves.clock, 1
    longest = max(line.band.x[-1] for line in curves.lines)
    name, seconds = next((u for u in _TIME_UNITS if longest >= 3 * u[1]), _TIME_UNITS[-1])
    return f"running time ({name})", seconds


def _short(value: float, ax: Axes) -> str:
    """`250k` or `1.5B`, in one unit for the whole axis."""
    largest = max(map(abs, ax.get_xlim()))
    for suffix, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if value and largest >= (10 * size if suffix == "k" else size):
            return f"{value / size:.8g}{suffix}"
    return f"{value:.8g}"


def _telling_keys(curves: Curves) -> list[str]:
    """The keys that a legend needs: those without which two lines would have the same label."""

    def labels(keys: Sequence[str]) -> int:
        return len({text_of([line.values.get(key) for key in keys]) for line in curves.lines})

    keys = list(curves.keys)
    # Of keys that go together, as those of a config group do, one that names things is kept.
    for key in sorted(keys, key=lambda key: (key.endswith(".name"), -keys.index(key))):
        if labels(fewer := [other for other in keys if other != key]) == labels(keys):
            keys = fewer
    return keys


def _labels(lines: Sequence[Line], keys: Sequence[str]) -> list[str]:
    parts: list[list[str]] = [[] for _ in lines]
    for key, title in short_keys(keys).items():
        texts = short_values([line.values.get(key) for line in lines])
        for own, line, text in zip(parts, lines, texts, strict=True):
            if key in line.values:
                own.append(text if title in ("run", "name") else f"{title}={text}")
    return [printable(", ".join(own)) for own in parts]


def _pens(lines: Sequence[Line], keys: Sequence[str]) -> list[tuple[str, Any]]:
    """Where they suffice, colours stand for the first keys and dashes for the others."""
    for split in range(1, len(keys)):
        firsts = [text_of([line.values.get(key) for key in keys[:split]]) for line in lines]
        others = [text_of([line.values.get(key) for key in keys[split:]]) for line in lines]
        colors, dashes = list(dict.fromkeys(firsts)), list(dict.fromkeys(others))
        if len(colors) <= len(_COLORS) and len(dashes) <= len(_DASHES):
            pairs = zip(firsts, others, strict=True)
            return [(_COLORS[colors.index(a)], _DASHES[dashes.index(b)]) for a, b in pairs]
    # 7 colours and 4 dashes have no common divisor, so the first 28 pairs all differ.
    return [(_COLORS[n % len(_COLORS)], _DASHES[n % len(_DASHES)]) for n in range(len(lines))]


def _add_legend(ax: Axes, curves: Curves, handles: Sequence[Any], band: str) -> None:
    sizes = sorted({int(line.band.n.max()) for line in curves.lines})
    title = None
    if sizes[-1] > 1:
        count = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
        title = printable(f"{BANDS[band]} over {', '.join(curves.over)} (n = {count})")
    if len(handles) > _LONGEST_LEGEND:
        warn(
            f"{len(handles)} lines are too many for a legend: average them with `over`, or choose "
            "some with `where`"
        )
        return
    if len(handles) == 1 and title is None and curves.lines[0].planned == 1:
        return
    ax.autoscale_view()
    # A legend must hide no curve. Above them, it leaves the figure as wide as a column.
    box = _legend(ax, handles, title, loc="best").get_window_extent()
    paths = (line.get_transform().transform_path(line.get_path()) for line in handles)
    is_inside = ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max)
    if not is_inside or any(path.intersects_bbox(box, filled=False) for path in paths):
        longest = max(len(line.get_label()) for line in handles)
        columns = max(1, _LEGEND_WIDTH // (longest + _SAMPLE_WIDTH))
        _legend(ax, handles, title, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)


def _legend(ax: Axes, handles: Sequence[Any], title: str | None, **place: Any) -> Legend:
    legend = ax.legend(
        handles,
        [" " for _ in handles],
        title=title,
        fontsize="small",
        title_fontsize="small",
        frameon=False,
        handlelength=2.6,
        columnspacing=1.0,
        labelspacing=0.3,
        **place,
    )
    # The labels are set afterwards, as `legend` drops those that begin with an underscore.
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)
    legend.get_title().set_parse_math(False)
    return legend
