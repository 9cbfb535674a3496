"""HTML in which text stays text: whatever is not `Html` is escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable

from burn_telemetry._model.notices import printable

_VOID = ("img", "input")


class Html(str):
    __slots__ = ()


def escaped(text: object) -> Html:
    if isinstance(text, Html):
        return text
    return Html("\n".join(html.escape(printable(line)) for line in str(text).split("\n")))


def joined(parts: Iterable[object]) -> Html:
    return Html("".join(escaped(part) for part in parts if part is not None))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_="a"` and `data_run=1` give `class="a" data-run="1"`. None is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{pairs}>" + ("" if name in _VOID else f"{joined(children)}</{name}>"))
