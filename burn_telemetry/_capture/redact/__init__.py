"""Keeping secrets out of everything we store or send.

What a run stores comes in through a few doors, each a method of `Redactor`: `config` and `identity`
when it opens, `logged` for values, `record` for events and labels, and `secrets_in_file` for code.
Other code calls `text` only before it cuts a text short, or for text that goes to no journal.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact.fingerprints import Fingerprints
from burn_telemetry._capture.redact.keys import (
    Secrecy,
    describes_its_group,
    is_harmless,
    leaf,
    secrecy,
)
from burn_telemetry._capture.redact.patterns import (
    Span,
    secrets_in,
    secrets_in_override,
    secrets_in_settings,
    url_credentials,
)
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.records import Alert, ArtifactUse, Entry, Label, Problem
from burn_telemetry._model.values import Image, Table, Text, with_fields

REDACTED = "***"

_Record = TypeVar("_Record", bound=Entry)
#: The fields of each kind of record that hold a user's or an exception's words.
_WORDS: dict[type, tuple[str, ...]] = {
    Alert: ("text",),
    ArtifactUse: ("path",),
    Label: ("tag", "untag", "note", "name"),
    Problem: ("text",),
}

# Shorter values would match ordinary text.
_SHORTEST_LEARNED = 6
_SHORTEST_SECRET_NUMBER = 8
#: A secret that is a word or a number is not looked for inside longer ones.
_PLAIN = re.compile(r"[A-Za-z]{1,11}|\d{1,11}")
#: What stands beside the credentials in `auth` or `headers`, and would be missed elsewhere.
_COMMON = re.compile(r"[A-Za-z]{1,11}|[\d.]{1,7}|(?:application|text)/[\w.+-]+|[~.]?/[\w./-]*")
#: The passwords that container images come with. They keep nothing secret, and are everywhere.
_STOCK_PASSWORDS = {
    *("pytorch", "tensorflow", "jupyter", "python", "docker", "ubuntu", "nvidia", "postgres"),
    *("mlflow", "airflow", "grafana", "minioadmin", "password", "default", "training"),
}
_CODE = (".py", ".pyi", ".pyx", ".ipynb", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".rs")
_NO_SETTINGS = (*_CODE, ".js", ".ts", ".json", ".md", ".rst", ".txt")
_SCHEME = re.compile(r"(?i:bearer|basic|token|apikey) +(\S+)")
_ASSIGNMENT = re.compile(r"([+~-]*)([\w./@:-]+)=(.*)", re.DOTALL)
_FLAG = re.compile(r"--?(?!no[-_]|use[-_])([A-Za-z][\w.-]*)")
_NOT_A_FLAG_VALUE = re.compile(r"--\w|[+~]*[A-Za-z_][\w./]*=[^=]")


class Redactor:
    """Hides values by their key, and from then on wherever those values turn up in text."""

    def __init__(self, globs: Iterable[str] = ()) -> None:
        self._globs = tuple(glob.lower() for glob in globs)
        # Replaced, never changed, as other threads may be reading it.
        self._known: frozenset[str] = frozenset()
        self._inherited = Fingerprints()
        self._environment: dict[Any, Any] = {}
        self._learn_environment()

    def portable(self) -> str:
        """What another process needs to hide the same things. It holds no secret."""
        self._learn_environment()
        prints = self._inherited.including(self._known)
        return json.dumps([self._globs, prints.base, prints.known])

    @classmethod
    def from_portable(cls, text: str) -> Redactor:
        globs, base, known = json.loads(text)
        redactor = cls(globs)
        redactor._inherited = Fingerprints(base, known)
        return redactor

    def __reduce__(self) -> tuple[Any, ...]:
        return Redactor.from_portable, (self.portable(),)

    def is_secret(self, key: str, value: object) -> bool:
        """Whether `value` is a secret at a dotted key."""
        return not is_harmless(value, self._secrecy(key))

    def learn(self, value: Any) -> None:
        """Treats `value`, or all that is in it, as secret from now on."""
        if isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                self.learn(item)
        else:
            self._learn_value(value, Secrecy.SURE)

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST_LEARNED:
            return text
        return without(text, self._spans(text))

    def secrets_in_file(self, name: str, text: str) -> list[Span]:
        """Where the secrets are in the text of a source file or a file of settings."""
        spans = self._spans(text)
        if not name.lower().endswith(_NO_SETTINGS):
            spans += secrets_in_settings(text, self._secrecy)
        return spans

    def logged(self, name: str, value: Any) -> Any:
        """A value in its stored form, without its secrets. Numbers and arrays stay as they are."""
        if isinstance(value, Text):
            return Text(self._cell(value, self._secrecy(name)))
        if isinstance(value, Image) and (value.caption or value.boxes or value.classes):
            return with_fields(
                value,
                caption=self._cell(value.caption),
                boxes=[{key: self._cell(v) for key, v in box.items()} for box in value.boxes],
                classes={key: self.text(name) for key, name in value.classes.items()},
            )
        if isinstance(value, Table):
            # A column named `token` holds a model's tokens far more often than credentials.
            levels = [self._secrecy(column) for column in value.columns]
            levels = [level if level >= Secrecy.TOKEN else Secrecy.NONE for level in levels]
            rows = tuple(tuple(map(self._cell, row, levels)) for row in value.rows)
            return Table(rows, tuple(map(self.text, value.columns)))
        return value

    def record(self, record: _Record) -> _Record:
        """An event or a label, without its secrets."""
        given: Any = record
        hidden = {
            field: self.text(value) if isinstance(value, str) else list(map(self.text, value))
            for field in _WORDS.get(type(record), ())
            if (value := getattr(record, field))
        }
        return given._replace(**hidden) if hidden else record

    def identity(self, run: RunIdentity) -> RunIdentity:
        """Without its secrets. Its config must have passed `config`, which learns them."""
        return dataclasses.replace(
            run,
            project=run.project and self.text(run.project),
            tags=tuple(map(self.text, run.tags)),
            overrides=tuple(self.command(run.overrides)),
            choices=self.config(run.choices),
            logging=self.config(run.logging),
            sweep=run.sweep and run.sweep._replace(values=self.config(run.sweep.values)),
            child=self.config(run.child),
        )

    def config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """A copy in JSON types, without its secrets."""
        self._learn_environment()
        data, known = plain(config), self._known
        hidden: dict[str, Any] = self._hide(data, "", Secrecy.NONE)
        # What that pass learned may stand under an earlier key too.
        return hidden if self._known is known else self._hide(data, "", Secrecy.NONE)

    def command(self, words: Iterable[str]) -> list[str]:
        """A command line or a list of overrides, without its secrets."""
        hidden, announced = [], Secrecy.NONE
        for word in words:
            if announced and not _NOT_A_FLAG_VALUE.match(word):
                hidden.append(self._hide_value(word, announced))
                announced = Secrecy.NONE
            else:
                hidden.append(self._hide_assignment(word))
                flag = _FLAG.fullmatch(word)
                announced = self._secrecy(flag[1]) if flag else Secrecy.NONE
        return [self.text(word) for word in hidden]

    def _spans(self, text: str) -> list[Span]:
        self._learn_environment()
        spans = list(secrets_in(text, self._own_secrecy, any_key=bool(self._globs)))
        for secret in self._secrets_for(text):
            if secret in text:
                spans += (match.span() for match in re.finditer(_pattern(secret), text))
        return spans

    def _learn_environment(self) -> None:
        """Again whenever it has changed, as after `load_dotenv()`."""
        # Comparing the dictionary behind `os.environ` is 50 times quicker than reading through it.
        current = getattr(os.environ, "_data", os.environ)
        if current == self._environment:
            return
        seen = dict(current)
        for name, value in os.environ.copy().items():
            self._learn_value(value, self._own_secrecy(name))
        self._environment = seen

    def _secrets_for(self, text: str) -> frozenset[str]:
        """All that may stand in `text`."""
        inherited = self._inherited
        return self._known.union(inherited.found_in(text)) if inherited.known else self._known

    def _own_secrecy(self, key: str) -> Secrecy:
        if self._globs:
            names = (key.lower(), leaf(key).lower())
            if any(fnmatchcase(name, glob) for glob in self._globs for name in names):
                return Secrecy.RULE
        return secrecy(key)

    def _secrecy(self, key: str) -> Secrecy:
        """All that is below a secret key is secret."""
        level = Secrecy.NONE
        for end in (*(dot.start() for dot in re.finditer(r"\.", key[:1000])), len(key)):
            level = self._secrecy_below(level, key[:end])
        return level

    def _secrecy_below(self, above: Secrecy, key: str) -> Secrecy:
        """`above` is that of the mapping which holds the key."""
        if above is Secrecy.GROUP and describes_its_group(leaf(key)):
            above = Secrecy.NONE
        return max(above, self._own_secrecy(key))

    def _hide(self, value: Any, path: str, level: Secrecy) -> Any:
        if isinstance(value, dict):
            hidden = {}
            for key, item in value.items():
                below = f"{path}.{key}" if path else key
                own = self._secrecy(below) if "." in key else Secrecy.NONE
                own = max(own, self._secrecy_below(level, below))
                if key == "value" and isinstance(value.get("name"), str):  # a pod's variable
                    own = max(own, self._secrecy(value["name"]))
                hidden[self.text(key)] = self._hide(item, below, own)
            return hidden
        if isinstance(value, list):
            if level is Secrecy.GROUP and _are_column_names(path, value):
                level = Secrecy.NONE
            if level < Secrecy.GROUP and all(isinstance(item, str) for item in value):
                value = self.command(value)  # such as the arguments for a launcher
            return [self._hide(item, path, level) for item in value]
        if not is_harmless(value, level):
            return self._hide_value(value, level)
        if isinstance(value, str):
            self._learn_urls(value)
            return self.text(value)
        long = type(value) is int and 10 ** (_SHORTEST_SECRET_NUMBER - 1) <= value < 10**100
        return REDACTED if long and str(value) in self._secrets_for(str(value)) else value

    def _cell(self, value: Any, level: Secrecy = Secrecy.NONE) -> Any:
        if not isinstance(value, str):  # a column of numbers may be a score, unless a rule names it
            return REDACTED if level is Secrecy.RULE and value is not None else value
        return self.text(value) if is_harmless(value, level) else REDACTED

    def _hide_value(self, value: Any, level: Secrecy) -> Any:
        self._learn_value(value, level)
        return value if is_harmless(value, level) else REDACTED

    def _hide_assignment(self, word: str) -> str:
        self._learn_urls(word)
        match = _ASSIGNMENT.fullmatch(word)
        if match is None:
            return word
        prefix, key, value = match.groups()
        level = self._secrecy(key)
        # A list's items, and a sweep's choices as in `token=a,b`, are judged one by one.
        items = [] if value.startswith(("{", "[{")) else value.strip("[]").split(",")
        if level >= Secrecy.GROUP or not all(is_harmless(item, level) for item in items):
            if value.startswith("[") and level is not Secrecy.GROUP:
                self.learn(items)
            value = self._hide_value(value, max(level, Secrecy.GROUP))
        elif value.startswith(("{", "[")):
            spans = list(secrets_in_override(value, lambda inner: self._secrecy(f"{key}.{inner}")))
            for start, end in spans:
                self._learn_value(value[start:end], Secrecy.GROUP)
            value = without(value, spans)
        return f"{prefix}{key}={value}"

    def _learn_urls(self, text: str) -> None:
        if "://" in text:
            for start, end in url_credentials(text):
                self._learn_value(text[start:end], Secrecy.GROUP)

    def _learn_value(self, value: Any, level: Secrecy) -> None:
        if is_harmless(value, level):
            return
        text = str(value).strip()
        parts = {text, text.strip("'\"")}
        if level is Secrecy.GROUP:
            # As in OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20abc,team=vision
            pairs = [pair.partition("=") for pair in re.split("[,;]", text) if "=" in pair]
            parts = {part for part in parts if not _COMMON.fullmatch(part)}
            parts |= {
                v.strip()
                for k, _, v in pairs
                if secrecy(k) > Secrecy.FAINT or not _COMMON.fullmatch(v)
            }
        parts |= {unquote(part) for part in parts}
        parts |= {match[1] for part in parts if (match := _SCHEME.fullmatch(part))}
        parts -= _STOCK_PASSWORDS
        spellings = {
            s for part in parts if len(part) >= _SHORTEST_LEARNED for s in _spellings(part)
        }
        if not spellings <= self._known:
            self._known |= spellings


def _spellings(secret: str) -> tuple[str, ...]:
    """As it may stand in a URL, an exception's message or JSON."""
    encoded = quote(secret, safe="", errors="replace")
    return secret, encoded, repr(secret)[1:-1], json.dumps(secret)[1:-1]


def _pattern(secret: str) -> str:
    if not _PLAIN.fullmatch(secret):
        return re.escape(secret)
    return (
        rf"(?<!\d)(?<!\d\.){secret}(?!\.?\d)"
        if secret.isdigit()
        else rf"(?<![a-z]){secret}(?![a-z])"
    )


def _are_column_names(path: str, items: list[Any]) -> bool:
    """`headers: [name, score]` is a table's, unlike `headers: ["x-key: 123"]`."""
    plain_names = all(isinstance(item, str) and not {":", "="} & set(item) for item in items)
    return plain_names and path.lower().endswith("headers")


def without(text: str, spans: list[Span]) -> str:
    """Spans that overlap are hidden as one, so that no end of a secret is left showing."""
    pieces: list[str] = []
    at = 0
    for start, end in sorted(spans):
        if start >= at:
            pieces += (text[at:start], REDACTED)
        at = max(at, end)
    return "".join(pieces) + text[at:] if pieces else text
