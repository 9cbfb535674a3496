"""Putting the page together."""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from burn_telemetry import __version__
from burn_telemetry._compare.criterion import matching, metric_names
from burn_telemetry._compare.frames import columns_of, numbers_of
from burn_telemetry._compare.keys import text_of
from burn_telemetry._compare.leaderboard import format_of
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.ranking import Ranking, Standing
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.formatting import number
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._report import curves, sections
from burn_telemetry._report.markup import Html, joined, tag
from burn_telemetry._report.pictures import Gallery

_EXTRA = "burn-telemetry[report]"
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("common.js", "tables.js", "curves.js", "parallel.js", "main.js")
_OTHER_METRICS = 1


def charting_library() -> str:
    """plotly.js, from the `plotly` package, which need not be imported for it."""
    require_modules("report", {"plotly": _EXTRA, "PIL": _EXTRA})
    spec = importlib.util.find_spec("plotly")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, "package_data", "plotly.min.js")).is_file():
            return path.read_text("utf-8")
    raise ConfigError(f"this plotly comes without plotly.min.js: pip install -U '{_EXTRA}'")


def render(ranking: Ranking, title: str, patterns: Sequence[str] = ()) -> str:
    """The whole page. `patterns` are globs on the metrics to draw."""
    library, entries = charting_library(), ranking.entries
    ranked_by = ranking.criterion and ranking.criterion.metric
    logged = sorted(metric_names(entries), key=lambda name: name != ranked_by)
    lines = [
        name
        for name in logged
        if any(stats.points > 1 for e in entries if (stats := e.summary.metrics.get(name)))
    ]
    names = matching(patterns, logged) if patterns else curves.affordable(entries, lines or logged)
    most = curves.points_a_curve(entries, names)

    standings, gallery, runs = ranking.ranked + ranking.unranked, Gallery(), []
    for standing in track(standings, "drawing runs"):
        entry, columns = standing.entry, columns_of(standing.entry)
        started = entry.state.info.started if entry.state else 0.0
        packed = curves.pack(numbers_of(columns, names), started, most)
        runs.append({**_run(ranking, standing), **packed})
        gallery.add(
            entry.name, columns, [n for n in columns.names() if n not in entry.summary.metrics]
        )

    notes = []
    if any(s.points > most for e in entries for n, s in e.summary.metrics.items() if n in names):
        notes.append(f"Long curves show means, and behind them {most:,} extremes with the spikes")
    if not patterns and len(names) < len(lines):
        notes.append(f"{len(names)} of {len(lines)} metrics: choose others with --curves")
    others = [name for name in logged if name != ranked_by][:_OTHER_METRICS]
    parallel = sections.section(
        "Parallel coordinates", "Drag to pick runs", tag("div", id="parallel")
    )
    controls = Html((_ASSETS / "controls.html").read_text("utf-8"))
    # The table that names the winner comes first.
    tables = [sections.groups(ranking), sections.leaderboard(ranking, standings, others)]
    first, *second = filter(None, tables)
    body = [
        sections.header(ranking, title),
        tag("noscript", "The charts need JavaScript: open this file in a browser."),
        tag(
            "div", first, parallel if ranking.keys and len(standings) > 1 else None, class_="beside"
        ),
        sections.section("Curves", ". ".join(notes), controls, id="curves") if names else None,
        *second,
        sections.failures(standings),
        sections.images(gallery.pictures),
        sections.config_differences(standings),
        tag("footer", f"burn-telemetry {__version__}"),
    ]
    data = {
        "metric": ranked_by,
        "goal": ranking.criterion and ranking.criterion.goal,
        "keys": ranking.keys,
        "over": ranking.over,
        "metrics": [_metric(ranking, name) for name in names],
        "runs": runs,
    }
    return _document(title, joined(body), data, library)


def _run(ranking: Ranking, standing: Standing) -> dict[str, Any]:
    spec = ranking.criterion and format_of([standing.entry], ranking.criterion.metric)
    value = standing.value
    return {
        "name": standing.entry.name,
        "status": standing.entry.status,
        "rank": standing.rank,
        "score": None if value is None or not math.isfinite(value) else value,
        "scoreText": number(value, spec),
        "values": [text_of(standing.values.get(key, "")) for key in ranking.keys],
    }


def _metric(ranking: Ranking, name: str) -> dict[str, Any]:
    definitions = (entry.summary.definitions.get(name) for entry in ranking.entries)
    unit = next((str(d.unit) for d in definitions if d and d.unit), None)
    return {
        "name": name,
        "unit": unit,
        "percent": str(format_of(ranking.entries, name)).endswith("%"),
    }


def _document(title: str, body: Html, data: dict[str, Any], library: str) -> str:
    own = "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    scripts = [library, f'"use strict";\n{own}']
    # Only these two scripts may run, and nothing may be fetched, whatever a run's text holds.
    hashes = [base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts]
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; script-src "
    policy += " ".join(f"'sha256-{digest}'" for digest in hashes)
    stored = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<link rel="icon" href="data:,">',
            tag("title", title),
            tag("style", Html((_ASSETS / "page.css").read_text("utf-8"))),
            f"</head>\n<body>\n{body}",
            tag("script", Html(stored), type="application/json", id="data"),
            *(tag("script", Html(script)) for script in scripts),
            "</body>\n</html>\n",
        ]
    )
