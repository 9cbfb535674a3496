"""Values as people type them: in Hydra's overrides, and as amounts, durations and dates.

Hydra's own parser is not used, as importing it takes longer than a filter.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

_DIGITS = r"[0-9](?:_?[0-9])*"
_WHOLE = r"(?:0|[1-9](?:_?[0-9])*)"
_INT = re.compile(rf"[+-]?{_WHOLE}")
_FLOAT = re.compile(
    rf"[+-]?(?:(?:{_WHOLE}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?{_DIGITS})?|inf|nan)", re.I
)
_CONSTANTS = {"null": None, "true": True, "false": False}
_PLAIN_WORD = re.compile(r"(?!(?:null|true|false|inf|nan)\Z)[a-z_/][\w/.-]*", re.I | re.ASCII)
_CALL = re.compile(r"([a-z_]+)\s*\(")
_QUOTED = re.compile(r"""(['"])((?:\\.|(?!\1)[^\\])*)\1""", re.DOTALL)
_WORD = re.compile(r"""(?:\\.|\$\{[^}]*\}|[^,\[\]{}()'"])*""", re.DOTALL)
_KEY = re.compile(r"([^:,{}\[\]]+):")
_DEEPEST = 50

_DECIMAL = r"(?:\d[\d_]{0,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][+-]?\d{1,3})?"
# A small m is left out, as it may mean a thousandth or a minute.
_MULTIPLES = {"": 0, "k": 3, "K": 3, "M": 6, "b": 9, "B": 9, "G": 9, "T": 12}
_AMOUNT = re.compile(rf"([+-]?{_DECIMAL}) ?([{''.join(_MULTIPLES)}]?)")
_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    "ms": 0.001,
}
_TIME_PART = re.compile(rf"({_DECIMAL}) ?([a-z]+) ?")
_STOPWATCH = re.compile(r"(\d{1,9}):(\d\d):(\d\d)")
_DATE = re.compile(
    r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?)(?:[Tt _/](\d\d?)(?:[:-](\d\d)(?:[:-](\d\d))?)?)?)?)?"
)


class Word(str):
    """A text that was typed without quotes, in which `*` may be a wildcard."""

    __slots__ = ()


class OverrideFunction(NamedTuple):
    """Such as `range(1, 5)`."""

    name: str
    arguments: list[Any]


def spelled(value: Any) -> str:
    if isinstance(value, str):
        if _PLAIN_WORD.fullmatch(value):
            return value
        # Only the backslashes before a quote are escapes.
        escaped = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + "\\'" * bool(m[2]), value)
        return f"'{escaped}'"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{spelled(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def parse_values(text: str) -> list[Any]:
    """The values between the commas. Raises `ValueError`, which says where it went wrong."""
    return _Parser(text).items("", 0)


def parse_amount(text: str) -> int | float | None:
    """`1e9`, `007`, `20k` or `1.5B` as a number. None if it is none."""
    if (match := _AMOUNT.fullmatch(text.strip())) is None:
        return None
    amount = Decimal(match[1].replace("_", "")).scaleb(_MULTIPLES[match[2]])
    return int(amount) if amount == int(amount) and abs(amount) < 1e300 else float(amount)


def parse_duration(text: str) -> float | None:
    """`90`, `10s`, `1h30m`, `2 hours` or `1:30:00` in seconds. None if it is no duration."""
    text = text.strip().lower()
    if re.fullmatch(_DECIMAL, text):
        return float(text.replace("_", ""))
    if match := _STOPWATCH.fullmatch(text):
        return 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])
    parts = _TIME_PART.findall(text)
    if not parts or _TIME_PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        return None
    return sum(float(count.replace("_", "")) * _SECONDS[unit] for count, unit in parts)


def parse_date(text: str) -> str | None:
    """As much of `2026-01-31 14:00:00` as `text` gives, which must begin with the year."""
    days_ago = {"today": 0, "yesterday": 1}.get(text.lower())
    if days_ago is not None:
        return str(date.today() - timedelta(days_ago))
    match = _DATE.fullmatch(text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text)
    if match is None:
        return None
    parts = [int(part) for part in match.groups() if part]
    year, month, day, hour, minute, second = [*parts, *(1, 1, 1, 0, 0, 0)[len(parts) :]]
    try:
        return str(datetime(year, month, day, hour, minute, second))[: 1 + 3 * len(parts)]
    except ValueError:
        return None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def items(self, end: str, depth: int) -> list[Any]:
        """Up to and including `end`. Those of a dict are pairs."""
        if depth > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        found: list[Any] = []
        if end and self._take(end):
            return found
        while True:
            if end != "}":
                found.append(self._value(depth))
            elif key := self._match(_KEY):
                found.append((key[1].strip(), self._value(depth)))
            else:
                raise self._expected("key:value")
            if not self._take(","):
                break
        if not (self._take(end) if end else self._at == len(self._text)):
            raise self._expected(f"a comma or {end!r}" if end else "a comma or the end")
        return found

    def _value(self, depth: int) -> Any:
        if self._take("["):
            return self.items("]", depth + 1)
        if self._take("{"):
            return dict(self.items("}", depth + 1))
        if call := self._match(_CALL):
            return OverrideFunction(call[1], self.items(")", depth + 1))
        if quoted := self._match(_QUOTED):
            quote, text = quoted.groups()
            return re.sub(rf"\\+(?={quote}|\Z)", lambda m: m[0][: len(m[0]) // 2], text)
        word = self._match(_WORD)
        return _primitive(word[0].strip() if word else "")

    def _take(self, mark: str) -> bool:
        return self._match(re.compile(re.escape(mark))) is not None

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        while self._text[self._at : self._at + 1].isspace():
            self._at += 1
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _expected(self, what: str) -> ValueError:
        rest = self._text[self._at :]
        return ValueError(f"expected {what} at {f'{rest:.20}' if rest else 'its end'}")


def _primitive(word: str) -> Any:
    if word.lower() in _CONSTANTS:
        return _CONSTANTS[word.lower()]
    if _INT.fullmatch(word):
        return int(word)
    if _FLOAT.fullmatch(word):
        return float(word)
    return Word(re.sub(r"\\([\\()\[\]{}:=, \t])", r"\1", word))
