"""The parts of the page that need no script, and so show in a mail's preview too."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from burn_telemetry._compare.keys import differences, rounded, text_of
from burn_telemetry._compare.ranking import Ranking, Standing
from burn_telemetry._compare.terminal import STATUS_STYLES
from burn_telemetry._compare.verdict import verdict_of
from burn_telemetry._compare.wording import format_of
from burn_telemetry._model.formatting import clock, number
from burn_telemetry._report.markup import Html, joined, tag
from burn_telemetry._report.pictures import Picture

_LONGEST_CELL = 200
_LONGEST_ERROR = 4000
_MOST_KEYS = 12
_MOST_DIFFERENCES = 40


def header(ranking: Ranking, title: str) -> Html:
    counts = Counter(entry.status for entry in ranking.entries)
    chips = [_status(status, f"{counts[status]} ") for status in STATUS_STYLES if counts[status]]
    return tag("header", tag("div", tag("h1", title), tag("p", *chips)), _winner(ranking))


def _winner(ranking: Ranking) -> Html | None:
    if ranking.criterion is None or not ranking.ranked:
        return None
    spec = format_of(ranking.entries, ranking.criterion.metric)
    if ranking.groups:
        name, parts = ranking.groups[0].name, [ranking.groups[0].value, ranking.groups[0].std]
    else:
        name, parts = ranking.ranked[0].entry.name, [ranking.ranked[0].value]
    score = " ± ".join(number(part, spec) for part in parts if part is not None)
    overrides = verdict_of(ranking).recipe
    return tag(
        "div",
        _fact("Winner", tag("strong", name)),
        _fact(
            f"{ranking.criterion.by} {ranking.criterion.metric}",
            tag("strong", score, class_="score"),
        ),
        _fact("Reproduce with", tag("code", overrides)) if overrides else None,
        id="winner",
    )


def _fact(label: str, value: Html) -> Html:
    return tag("div", tag("small", label), value)


def leaderboard(ranking: Ranking, standings: Sequence[Standing], others: Sequence[str]) -> Html:
    """`others` are further metrics, of which the last value is shown."""
    criterion, keys = ranking.criterion, ranking.keys[:_MOST_KEYS]
    spec = format_of(ranking.entries, criterion.metric) if criterion else None
    specs = {name: format_of(ranking.entries, name) for name in others}
    rows = []
    for index, standing in enumerate(standings):
        entry = standing.entry
        lasts = {name: stats.last for name in others if (stats := entry.summary.metrics.get(name))}
        switch = tag("input", type="checkbox", checked="", aria_label=f"draw {entry.name}")
        flag = tag("span", "damaged", class_="status failed") if entry.problems else None
        cells = [
            tag("td", switch if entry.summary.metrics else None),
            _number(standing.rank),
            tag("td", entry.name, title=entry.where, class_="name"),
            tag("td", _status(entry.status), flag, title=standing.cause),
            *(_setting(rounded(standing.values), key) for key in keys),
            *(
                [_number(standing.best, spec, "best"), _number(standing.last, spec)]
                if criterion
                else []
            ),
            *(_number(lasts.get(name), specs[name]) for name in others),
            _number(entry.steps),
            tag("td", clock(entry.duration), data_sort=entry.duration, class_="number"),
        ]
        rows.append(tag("tr", *cells, data_run=index, class_=None if standing.rank else "unranked"))
    titles = [
        tag("th", tag("input", type="checkbox", checked="", id="all", aria_label="draw all runs")),
        *_titles(["#"], "number"),
        *_titles(["run", "status", *keys]),
        *_titles(
            [
                *(["best", "last"] if criterion else []),
                *(f"last {name}" for name in others),
                "steps",
                "duration",
            ],
            "number",
        ),
    ]
    note = verdict_of(ranking).heading if criterion else "Not ranked, as no metric has a goal"
    return section("Leaderboard", note, _table(titles, rows, "leaderboard"))


def groups(ranking: Ranking) -> Html | None:
    if not ranking.groups or ranking.criterion is None:
        return None
    spec = format_of(ranking.entries, ranking.criterion.metric)
    keys = [key for key in ranking.keys if key not in ranking.over][:_MOST_KEYS]
    rows = [
        tag(
            "tr",
            _number(group.rank),
            *(_setting(rounded(group.values), key) for key in keys),
            _number(group.value, spec, "best"),
            _number(group.std, spec),
            _number(len(group.members)),
            _number(group.planned),
        )
        for group in ranking.groups
    ]
    titles = _titles(["#"], "number") + _titles(keys)
    titles += _titles(["mean", "std", "n", "planned"], "number")
    note = verdict_of(ranking).heading
    return section(f"Over {', '.join(ranking.over)}", note, _table(titles, rows, "groups"))


def config_differences(standings: Sequence[Standing]) -> Html | None:
    entries = {s.entry: index for index, s in enumerate(standings) if s.entry.config}
    if not entries:
        return None
    first, varied = next(iter(entries)), differences(list(entries))
    keys = varied[:_MOST_DIFFERENCES]
    rows = [
        tag(
            "tr",
            tag("td", entry.name, class_="name"),
            *(_setting(entry.config, key, first.config) for key in keys),
            data_run=index,
        )
        for entry, index in entries.items()
    ]
    shared = [
        tag("tr", tag("td", key), _setting(first.config, key))
        for key in sorted(first.config.keys() - set(varied))
    ]
    note = f"Marked where a run differs from {first.name}" if keys else "There are none"
    if len(varied) > len(keys):
        note += f"; the first {len(keys)} of {len(varied)} keys"
    return section(
        "Config differences",
        note,
        _table(_titles(["run", *keys]), rows, "differences") if keys else None,
        tag(
            "details",
            tag("summary", f"The same in every run ({len(shared)})"),
            _table(_titles(["key", "value"]), shared, "shared"),
        ),
    )


def failures(standings: Iterable[Standing]) -> Html | None:
    items: list[Html] = []
    for standing in standings:
        entry = standing.entry
        if not entry.problems and (not standing.cause or entry.status == "running"):
            continue
        error = entry.error or ""
        error = error if len(error) <= _LONGEST_ERROR else f"[...]{error[-_LONGEST_ERROR:]}"
        detail = "\n".join([*entry.problems[:10], error]).strip().expandtabs()
        cause = _short(standing.cause or "damaged, and the rest was read")
        summary = [_status(entry.status), tag("strong", entry.name), tag("span", cause)]
        if detail and detail != standing.cause:
            opened = "" if len(items) < 3 else None
            items.append(tag("details", tag("summary", *summary), tag("pre", detail), open=opened))
        else:
            items.append(tag("p", *summary))
    if not items:
        return None
    return section("Failures", "Runs that are not ranked, or are damaged", *items, id="failures")


def images(pictures: Mapping[str, Sequence[Picture]]) -> Html | None:
    parts = []
    for name, row in pictures.items():
        figures = [
            tag(
                "figure",
                tag("img", src=picture.address, alt=f"{name} of {picture.run}"),
                tag("figcaption", tag("b", picture.run), f"step {picture.step}\n", picture.caption),
            )
            for picture in row
        ]
        parts += [tag("h3", name), tag("div", *figures, class_="gallery")]
    note = "The latest of the leading runs, without repeats"
    return section("Images", note, *parts, id="images") if parts else None


def section(title: str, note: str, *body: Html | None, **attributes: object) -> Html:
    return tag("section", tag("h2", title, tag("small", note)), *body, **attributes)


def _status(status: str, prefix: str = "") -> Html:
    return tag("span", prefix, status.replace("_", " "), class_=f"status {status}")


def _titles(names: Iterable[str], kind: str | None = None) -> list[Html]:
    return [tag("th", tag("button", name), class_=kind, scope="col") for name in names]


def _table(titles: Iterable[Html], rows: Iterable[Html], name: str) -> Html:
    table = tag("table", tag("thead", tag("tr", *titles)), tag("tbody", joined(rows)), id=name)
    return tag("div", table, class_="scroll")


def _number(value: float | None, spec: str | None = None, kind: str = "") -> Html:
    order = value if value is not None and math.isfinite(value) else ""
    return tag("td", number(value, spec), data_sort=order, class_=f"number {kind}".strip())


def _setting(values: Mapping[str, Any], key: str, base: Mapping[str, Any] | None = None) -> Html:
    text = text_of(values[key]) if key in values else ""
    differs = base is not None and text != (text_of(base[key]) if key in base else "")
    return tag("td", _short(text), class_="differs" if differs else None)


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
