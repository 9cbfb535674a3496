"""`burn-telemetry plot`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from burn_telemetry._cli import viewing
from burn_telemetry._compare import figure
from burn_telemetry._compare.bands import curves_of
from burn_telemetry._compare.criterion import choose, matching, metric_names
from burn_telemetry._compare.sweep import warn_of_damage
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.requirements import require_modules

_MOST_PANELS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="a .pdf, .svg or .png file"
    )
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="M",
        help="what to draw; if repeated, each gets a panel (default: what `compare` ranks by)",
    )
    parser.add_argument(
        "--x",
        default="step",
        metavar="CLOCK",
        help="step (the default), epoch, elapsed, or a counter such as token",
    )
    viewing.add_over(parser)
    parser.add_argument(
        "--band",
        choices=figure.BANDS,
        default="std",
        help="the standard deviation (the default), or the 95%% interval of the mean",
    )
    parser.add_argument("--log", action="store_true", help="put the values on a logarithmic scale")
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = Path(os.path.expanduser(args.output))
    if (form := path.suffix.lower()[1:]) not in figure.FORMATS:
        args.parser.error(f"the output must end in .pdf, .svg or .png, not {args.output!r}")
    require_modules("plot", figure.MATPLOTLIB)
    entries = viewing.finder(args).read()
    if not entries:
        raise TelemetryError("no run matches the filter")
    patterns = args.metric or [c.metric for c in choose(entries)[:1] if c.returned is None]
    if not patterns:
        raise TelemetryError("choose what to draw with --metric")
    names = matching(patterns, metric_names(entries))
    if len(names) > _MOST_PANELS:
        raise TelemetryError(f"a figure has up to {_MOST_PANELS} metrics, and {len(names)} match")
    panels = [curves_of(entries, name, args.x, args.over) for name in names]
    for note in (note for panel in panels for note in panel.notes):
        viewing.tell(args, note)
    with viewing.replacing(path) as draft:
        figure.save(panels, entries, draft, form, band=args.band, log=args.log)
    lines = max(len(panel.lines) for panel in panels)
    viewing.tell_written(args, path, {"panels": len(panels), "lines": lines})
    warn_of_damage(entry for entry in entries if not entry.too_new)
    viewing.fail_if_too_new(entries)
    return 0
