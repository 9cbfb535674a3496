"""Numbers, sizes and times as text."""

from __future__ import annotations

import contextlib
import html
import math
import re
import time
from collections.abc import Iterable, Sequence

from burn_telemetry._model.notices import printable
from burn_telemetry._model.values import Number

# A stored format spec may come from anyone, and ".999999999f" would fill the memory.
_SANE_SPEC = re.compile(r"(?!.*\d{3}).{1,12}")


def number(
    value: Number | None, spec: str | None = None, *, digits: int = 5, rounds: bool = False
) -> str:
    """`value` in a metric's format `spec`. Where that does not apply, a float has `digits`.

    A spec for whole numbers applies to a float only if it `rounds`.
    """
    if value is None:
        return ""
    if isinstance(spec, str) and _SANE_SPEC.fullmatch(spec) and math.isfinite(value):
        # The spec may not suit the value, which then gets the default form.
        with contextlib.suppress(ValueError, OverflowError):
            return format(round(value) if rounds and spec.endswith("d") else value, spec).strip()
    if isinstance(value, int):
        return str(value)
    return format(value, ".0f" if 10 ** (digits - 1) <= abs(value) < 1e9 else f".{digits}g")


def clock(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return ""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def byte_size(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:,.1f} MB"


def html_table(caption: str, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """For a notebook. The classes keep MathJax from reading dollar signs as formulas."""

    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(printable(c))}</{tag}>' for c in cells)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(printable(caption))}</p>'
        f"<table><thead>{row('th', titles)}</thead><tbody>{body}</tbody></table></div>"
    )


def local_time(seconds: float | None, form: str = "%Y-%m-%d %H:%M") -> str:
    try:
        return time.strftime(form, time.localtime(seconds)) if seconds else ""
    except (OverflowError, OSError, ValueError):
        return ""
