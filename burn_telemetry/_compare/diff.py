"""All that differs between some runs: config, how they were logged, code and packages."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._compare.entry import Entry, code_facts
from burn_telemetry._compare.keys import is_about_logging, text_of
from burn_telemetry._journal.code import SavedFile, committed_files, read_code
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.site_files import site_rules
from burn_telemetry._process.git import GitError, git
from burn_telemetry._read.experiment import sources_of_app
from burn_telemetry._read.state import RunState, read_state

#: By section, each run's values for the keys that are not the same in all.
Diff = dict[str, list[dict[str, Any]]]

_MOST_FILES = 50
_MOST_LINES = 10_000


class Setting(NamedTuple):
    value: Any
    #: Two runs agree on a key if these are equal.
    identity: str


def diff(entries: Sequence[Entry]) -> Diff:
    """The sections are `config`, `logging`, `code` and `packages`."""
    every = list(map(settings_of, entries))
    return {name: _differing([own[name] for own in every]) for name in every[0]} if every else {}


def settings_of(entry: Entry) -> dict[str, dict[str, Setting]]:
    """By section, all that a run is compared by."""
    # Read anew, as entries do without the environment, which is most of a run's weight.
    state = read_state(Path(str(entry.path)))
    info = state.info
    config, logging = dict[str, Any](), dict[str, Any]()
    for group, option in info.choices.items():
        if re.match(r"(logger|telemetry|hydra)\b", group):
            logging[f"choice {group}"] = option
        else:
            config[f"choice {group}" if group in entry.config else group] = option
    for key, value in entry.config.items():
        (logging if is_about_logging(key, [entry.config]) else config)[key] = value
    sections = {
        "config": config,
        "logging": logging,
        "code": code_of(state),
        "packages": packages_of(info.environment),
    }
    found = {
        name: {key: Setting(value, _identity(value)) for key, value in values.items()}
        for name, values in sections.items()
    }
    # A file is the same if its content is, whichever commit or version of a package it came with.
    sources = logging_sources(info)
    for file in info.logging.get("files", ()):
        key = f"file {file.get('name')}"
        found["logging"][key] = Setting(sources[key], file.get("digest") or sources[key])
    return found


def cell_text(value: Any) -> str:
    """A value in a table of differences, where the text '1' must not look like the number."""
    looks_typed = isinstance(value, str) and re.fullmatch(r"[-+.\de]*\d|true|false|null|", value)
    return f"'{value}'" if looks_typed else text_of(value)


def _identity(value: Any) -> str:
    """The same for values that are equal, as 0 and 0.0 are."""

    def plain(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: plain(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return list(map(plain, item))
        return int(item) if isinstance(item, float) and item.is_integer() else item

    return text_of([plain(value)])


def logging_sources(info: RunIdentity) -> dict[str, str]:
    """The option chosen in each config group, and each file that shaped the logging config."""
    found = {f"choice {group}": text_of(option) for group, option in info.choices.items()}
    for file in info.logging.get("files", ()):
        package = " ".join(filter(None, (file.get("package"), file.get("version"))))
        commit = file.get("commit") and f"commit {file['commit'][:10]}"
        commit = commit and commit + " with changes" * bool(file.get("dirty"))
        digest = file.get("digest") and f"digest {file['digest'].rpartition(':')[2][:12]}"
        found[f"file {file.get('name')}"] = ", ".join(filter(None, (package, commit, digest)))
    return found


def packages_of(environment: Mapping[str, Any]) -> dict[str, Any]:
    packages = environment.get("packages")
    python = {"python": environment["python"]} if "python" in environment else {}
    return python | (packages if isinstance(packages, dict) else {})


def code_of(state: RunState) -> dict[str, Any]:
    """Its commit and a digest of each file that differed from that; without one, of each module."""
    facts = code_facts(state.info.environment)
    if not facts.get("commit"):
        return {f"module {name}": digest[:12] for name, digest in sources_of_app(state).items()}
    found: dict[str, Any] = {
        key: facts[key] for key in ("commit", "branch", "dirty") if key in facts
    }
    try:
        files = read_code(state.folder, facts)
    except ValueError as error:
        return found | {"uncommitted changes": str(error)}
    for file in files:
        kind = "changed" if file.tracked else "untracked"
        found[f"code {file.path}"] = f"{kind}, {file.digest[:12]}" if file.digest else "deleted"
    return found


def source_diff(one: Entry, other: Entry) -> list[str]:
    """The lines in which their code differs, as far as the repository and the runs tell."""
    infos = [read_state(entry.dir).info for entry in (one, other) if entry.dir]
    facts = [code_facts(info.environment) for info in infos]
    commits = [str(each.get("commit")) for each in facts]
    root = next((f["root"] for f in facts if os.path.isdir(f.get("root", ""))), os.curdir)
    if not all(re.fullmatch("[0-9a-f]{40,64}", commit) for commit in commits):
        return []
    try:
        saved = [
            {file.path: file for file in read_code(RunFolder(info.dir), each)}
            for info, each in zip(infos, facts, strict=True)
        ]
        between = (
            git(root, "diff-tree", "-r", "-z", "--name-only", *commits)
            if len({*commits}) > 1
            else b""
        )
        paths = sorted({*saved[0], *saved[1], *filter(None, os.fsdecode(between).split("\0"))})
        bases = [committed_files(root, commit, paths[:_MOST_FILES]) for commit in commits]
    except (GitError, ValueError) as error:
        return [f"The lines that differ cannot be shown: {error}"]
    lines, hidden = list[str](), Redactor(site_rules()).text
    for path in paths[:_MOST_FILES]:
        sides = [_text(path, files, base) for files, base in zip(saved, bases, strict=True)]
        if sides[0] is not None and sides[1] is not None:
            old, new = (f"{entry.where}: {path}" for entry in (one, other))
            lines += map(
                hidden, difflib.unified_diff(sides[0], sides[1], old, new, n=1, lineterm="")
            )
    more = len(paths) - _MOST_FILES
    return lines + [f"and {more} more files"] * (more > 0)


def _text(path: str, saved: Mapping[str, SavedFile], base: Mapping[str, bytes]) -> list[str] | None:
    """None for a file that was not stored, is no text, or is too long to compare quickly."""
    content = base.get(path, b"")
    if file := saved.get(path):
        if file.left_out or file.submodule:
            return None
        content = file.content(content)
    lines = content.decode(errors="replace").expandtabs(4).splitlines()
    return None if b"\0" in content or len(lines) > _MOST_LINES else lines


def _differing(rows: Sequence[Mapping[str, Setting]]) -> list[dict[str, Any]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    differ = [k for k in keys if len({row[k].identity if k in row else None for row in rows}) > 1]
    return [{key: row[key].value for key in differ if key in row} for row in rows]
