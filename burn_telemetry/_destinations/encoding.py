"""Tables, configs and text in the Markdown that backends show."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from burn_telemetry._model.notices import printable
from burn_telemetry._model.values import Table, Value

#: Each of them takes a panel of its own.
MEDIA_BESIDE = 32
# An underscore between letters is not markup, and names such as `val_loss` stay readable raw.
_MARKUP = re.compile(r"[\\`*\[\]|&<>~]|(?<![^\W_])_|_(?![^\W_])")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Not every Markdown dialect lets a backslash escape these.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;"}


def markdown_table(table: Table, line_break: str = "<br>") -> str:
    """A GitHub-style table whose cells stay text. Columns of numbers align right."""

    def line(cells: Iterable[Any]) -> str:
        return f"| {' | '.join(_cell(cell, line_break) for cell in cells)} |"

    if not table.columns:
        return ""
    kinds = [{type(row[i]) for row in table.rows} - {type(None)} for i in range(len(table.columns))]
    rule = line("---:" if found and found <= {int, float} else "---" for found in kinds)
    return "\n".join([line(table.columns), rule, *map(line, table.rows)])


def media_beside(table: Table) -> list[tuple[str, Value]]:
    """The first media of a table, named `<column>/<row>`, for a backend whose tables are text."""
    media = table.media()[:MEDIA_BESIDE]
    return [(f"{table.columns[column]}/{row}", medium) for row, column, medium in media]


def markdown_block(text: str) -> str:
    """`text` as a code block, which shows it exactly, whatever it holds."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{text}\n{fence}"


def markdown_yaml(data: Mapping[str, Any]) -> str:
    """Plain data, such as a run's config, as a block of YAML."""
    import yaml

    # Through JSON, for plain types, no anchors and no lone surrogates, which YAML refuses.
    clean = json.loads(_SURROGATE.sub("?", json.dumps(dict(data), ensure_ascii=False)))
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump(clean, Dumper=dumper, sort_keys=False, allow_unicode=True, width=100)
    return markdown_block(text.removesuffix("\n"))


def utf8(text: str) -> str:
    """`text` with lone surrogates, as from an undecodable file name, spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _cell(value: Any, line_break: str) -> str:
    if value is None:
        return ""
    lines = map(printable, re.split("\r\n|\n", str(value)))
    return line_break.join(_MARKUP.sub(_escape, line) for line in lines)


def _escape(match: re.Match[str]) -> str:
    return _ENTITIES.get(match[0]) or "\\" + match[0]
