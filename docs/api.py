"""Writes api.md from the docstrings of the public names. Run it with `make reference`."""

from __future__ import annotations

import ast
import dataclasses
import functools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).with_suffix(".md")
PACKAGE = PAGE.parent.parent / "burn_telemetry"

# A line `::: HOW NAME...` stands for those names, which are `bt`'s unless they have a module.
# `full` gives each with its arguments and example, and `brief` a row of a table.
TEMPLATE = """\
<!-- Generated from the docstrings by `make reference`. -->
# Python API

```python
import burn_telemetry as bt

with bt.Run(dir="runs/a") as run:  # under Hydra: bt.start(cfg)
    for loss in (1.0, 0.5, 0.25):
        run.log({"loss": loss})

print(bt.load("runs/a").last["loss"])
```

The names on this page are public, and all others are private. A program that follows this manual
keeps working. Where a release breaks one, the [changelog](../CHANGELOG.md) has the upgrade step.
For a name that is only listed in a table here, `help()` has more.

## Opening a run

::: full start attach current

## `Run`

[Options](options.md#telemetry) lists what `**options` can hold.

::: full Run

## Values

[Values](values.md#values) has examples, and says how each destination shows them.

::: full Text Image Histogram Tensor Table Video Audio Level

## Destinations

Their keywords are their [options](options.md).

::: brief Console Memory Jsonl TensorBoard OTel Rerun Wandb MLflow Alerts

## Reading

::: full load History _read.columns:Series load_sweep _compare.sweep:Sweep

## Testing your own logging

`burn_telemetry.testing` lets a unit test see what your training logs, through `bt.start`, `bt.Run`
or `bt.current()`. As no file is left, read an artifact's content inside the block.

::: full testing:capture

## Errors and warnings

::: brief TelemetryError ConfigError DeliveryError

A wrong argument raises the usual `TypeError`, `ValueError` or `OSError`; data that cannot be logged
does not. Warnings go to the `burn_telemetry` logger of Python's `logging`, with tracebacks at the
debug level. A loss of data is also said on stderr where logging is disabled.
[Messages](messages.md) has the fixes.

## Integrations

Each is in a module of `burn_telemetry.integrations`. [Frameworks](frameworks.md) and
[Moving from another logger](migrating.md) show them at work. The classes of the `wandb`
module follow W&B's own.

::: brief integrations.lightning:* integrations.transformers:* integrations.accelerate:* \
integrations.logging:* integrations.opentelemetry:* integrations.tensorboard:* \
integrations.wandb:init integrations.wandb:log integrations.wandb:finish integrations.wandb:login

## For authors of destinations

[Writing a destination](writing-a-destination.md) explains these.

::: brief Destination RunInfo testing:Conformance testing:Readback

The records are in `burn_telemetry.records`. `Record` is the union of those that every destination
gets; it asks for the others in `also_takes`.

::: brief records:*
"""

#: Methods that a framework or pytest calls, and that their callers document.
HOOKS = re.compile(
    r"test_\w+|on_\w+|emit|handle|force_flush|store_init_configuration|log_hyperparams|log_graph"
    r"|after_save_checkpoint|finalize|by_status|held"
)
#: The properties that Lightning asks of a logger.
LIGHTNING_HOOKS = {"name", "version", "save_dir", "root_dir", "log_dir"}
Definition = ast.ClassDef | ast.FunctionDef


@dataclasses.dataclass
class Entry:
    """A public function, class or method. It is read from the source, so no extra is needed."""

    title: str
    node: Definition

    @property
    def doc(self) -> str:
        return ast.get_docstring(self.node) or ""

    @property
    def is_property(self) -> bool:
        return any("property" in ast.unparse(mark) for mark in self.node.decorator_list)

    def parameters(self) -> list[str]:
        """Each as in a signature, without its type."""
        function = self.node
        if isinstance(function, ast.ClassDef):
            if function.name in ("History", "Sweep", "Series"):  # only we make these
                return []
            made = [node for node in function.body if getattr(node, "name", "") == "__init__"]
            if not made:
                return fields(function)
            function = made[0]
        bare = ast.parse(f"def f({ast.unparse(function.args)}): ...").body[0].args
        for argument in ast.walk(bare):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        parts = re.split(r", (?![^(]*\))", ast.unparse(bare))
        return [part for part in parts if not re.match(r"(self|/|)$|\**_", part)]

    def call(self) -> str:
        parameters = self.parameters()
        if self.is_property or (isinstance(self.node, ast.ClassDef) and not parameters):
            return self.title
        if self.title == "bt.Run":
            parameters = [*parameters[: parameters.index("*")], "**options"]
        return f"{self.title}({', '.join(parameters)})"

    def members(self) -> Iterator[Entry]:
        owner = self.node.name
        if not isinstance(self.node, ast.ClassDef):
            return
        skipped = LIGHTNING_HOOKS if owner == "TelemetryLogger" else set()
        if is_built_in_destination(self.node):  # its methods are those of `Destination`
            skipped = {getattr(node, "name", "") for node in self.node.body} - {"history"}
        prefix = owner.lower() if owner in ("Run", "History", "Sweep") else owner
        seen = set(skipped)  # a property's setter has its name again
        for node in self.node.body:
            if isinstance(node, ast.FunctionDef) and node.name not in seen:
                seen.add(node.name)
                if not node.name.startswith("_") and not HOOKS.fullmatch(node.name):
                    yield Entry(f"{prefix}.{node.name}", node)


def is_built_in_destination(node: ast.ClassDef) -> bool:
    return "Destination" in map(ast.unparse, node.bases)


def fields(node: ast.ClassDef) -> list[str]:
    """The parameters of a dataclass or named tuple. A destination's are in options.md."""
    if node.name in ("Destination", "RunInfo") or is_built_in_destination(node):
        return []
    found = []
    for line in node.body:
        if not isinstance(line, ast.AnnAssign) or "ClassVar" in ast.unparse(line.annotation):
            continue
        name, default = ast.unparse(line.target), line.value
        if "KW_ONLY" in ast.unparse(line.annotation):
            found.append("*")
            continue
        if isinstance(default, ast.Call) and ast.unparse(default.func) == "_decoded":
            default = default.args[1] if default.args[1:] else None  # the first reads a file
        if default is None:
            found.append(name)
        else:
            is_literal = isinstance(default, ast.Constant | ast.Tuple)
            found.append(f"{name}={ast.unparse(default) if is_literal else '...'}")
    return found


@functools.cache
def source(module: str) -> ast.Module:
    path = PACKAGE.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text(encoding="utf-8"))


def exported(module: str) -> list[str]:
    for node in source(module).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    raise LookupError(f"{module} has no __all__")


def definition(module: str, name: str) -> Definition | None:
    """Follows imports to where `name` is defined. None is for a type alias."""
    for node in source(module).body:
        if isinstance(node, Definition) and node.name == name:
            return node
    for node in ast.walk(source(module)):
        if isinstance(node, ast.ImportFrom) and name in map(ast.unparse, node.names):
            return definition(node.module.removeprefix("burn_telemetry."), name)
    return None


def entries(names: str) -> Iterator[Entry]:
    for listed in names.split():
        module, _, chosen = listed.rpartition(":")
        for name in exported(module) if chosen == "*" else [chosen]:
            prefix = "" if module.startswith("_") else f"{module.split('.')[-1] or 'bt'}."
            node = definition(module, name)
            if node is not None:
                yield Entry(prefix + name, node)
            elif name != "Record":
                raise LookupError(f"{listed} is not defined")


def everything() -> list[Entry]:
    """All that the page shows."""
    listed = entries(" ".join(re.findall(r"^::: \w+ (.*)$", TEMPLATE, re.MULTILINE)))
    return [each for entry in listed for each in (entry, *entry.members())]


def full(entry: Entry, depth: int = 3) -> str:
    text, *sections = re.split(r"\n\n(Args|Attributes|Example):\n", entry.doc)
    lead = "" if entry.call() == entry.title else f"`{entry.call()}`\n\n"
    parts = [f"{'#' * depth} `{entry.title}`", lead + text]
    for heading, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented)
        if heading == "Example":
            parts.append(f"```pycon\n{body}\n```")
        else:
            items = re.findall(r"^(\S[^:]*): (.*)$", re.sub(r"\n +", " ", body), re.MULTILINE)
            lines = [f"- `{'`, `'.join(names.split(', '))}`: {what}" for names, what in items]
            parts.append("\n".join(lines))
    members = list(entry.members())
    if properties := [member for member in members if not member.parameters()]:
        parts.append(table(properties))
    parts += [full(member, depth + 1) for member in members if member.parameters()]
    return "\n\n".join(parts)


def table(listed: list[Entry]) -> str:
    rows = ["| name | meaning |", "|---|---|"]
    for entry in listed:
        summary = " ".join(entry.doc.partition("\n\n")[0].split()).replace("|", r"\|")
        attributes = entry.doc.partition("Attributes:\n")[2].partition("\n\n")[0]
        if names := ", ".join(re.findall(r"^    (\w[\w, ]*):", attributes, re.MULTILINE)):
            summary += f" It has `{'`, `'.join(names.split(', '))}`."
        rows.append(f"| `{entry.call()}` | {summary} |")
    return "\n".join(rows)


def render() -> str:
    def expand(line: re.Match[str]) -> str:
        listed = list(entries(line[2]))
        if line[1] == "full":
            return "\n\n".join(map(full, listed))
        return table([each for entry in listed for each in (entry, *entry.members())])

    return re.sub(r"^::: (\w+) (.*)$", expand, TEMPLATE, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
