"""Writes options.md from the dataclasses that declare the options. Run it with `make reference`."""

from __future__ import annotations

import dataclasses
import inspect
import json
import types
import typing
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import burn_telemetry as bt
from burn_telemetry._destinations import BUILT_IN
from burn_telemetry._hydra.schema import HydraTelemetry
from burn_telemetry._model.options import option_types
from burn_telemetry._model.records import Level

PAGE = Path(__file__).with_suffix(".md")
HEAD = """\
<!-- Generated from the dataclasses by `make reference`. -->
# Options

Set them as `telemetry.<option>=...` and `logger.<destination>.<option>=...`, or without Hydra as
keywords of `bt.Run` and of the destination's class. Times are seconds.
"""
WORDS = {
    bool: "bool",
    int: "int",
    float: "number",
    str: "text",
    Path: "path",
    Level: "level",
    Sequence: "list",
    Mapping: "mapping",
}


def render() -> str:
    parts = [
        HEAD,
        "## `telemetry`\n",
        "`name_template`, `leaderboard` and `skip_finished` exist only under Hydra.\n",
        table(HydraTelemetry),
        "## Every destination\n",
        table(bt.Destination),
    ]
    shared = dataclasses.fields(bt.Destination)
    for key, name in BUILT_IN.items():
        kind = getattr(bt, name)
        summary = " ".join(inspect.getdoc(kind).partition("\n\n")[0].split())
        parts += [f"## `logger.{key}`\n\n`bt.{name}`. {summary}\n", table(kind, shared)]
    return "\n".join(filter(None, parts))


def table(kind: type, inherited: Container[dataclasses.Field[Any]] = ()) -> str:
    lines = ["| " + " | ".join(row) + " |\n" for row in rows(kind, inherited)]
    head = "| option | type | default | meaning |\n|---|---|---|---|\n"
    return head + "".join(lines) if lines else ""


def rows(kind: type, inherited: Container[dataclasses.Field[Any]]) -> Iterator[tuple[str, ...]]:
    hints = option_types(kind)
    for field in dataclasses.fields(kind):
        if field.init and field not in inherited:
            made = field.default_factory is not dataclasses.MISSING
            default = json.dumps(field.default_factory() if made else field.default).strip('"')
            meaning = field.metadata["doc"].replace("|", r"\|")
            yield f"`{field.name}`", describe(hints[field.name]), f"`{default}`", meaning


def describe(hint: Any) -> str:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        kinds = [arg for arg in args if arg in (Path, Level)] or args
        return " or ".join(describe(kind) for kind in kinds if kind is not type(None))
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in args)
    return WORDS[origin or hint]


if __name__ == "__main__":
    PAGE.write_text(render())
