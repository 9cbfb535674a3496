"""Values as Hydra's overrides spell them. Importing Hydra's parser takes longer than a filter."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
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
