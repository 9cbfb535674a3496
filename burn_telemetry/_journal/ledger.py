"""Which artifacts and aliases a run has now, worked out from the records of all its processes."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.layout import ATTACHED, RunFolder, as_name, on_disk
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    ArtifactChanging,
    ArtifactContent,
    ArtifactFacts,
    ArtifactKept,
    ArtifactRemoved,
    Entry,
    Rollback,
)

_VERSION = re.compile(r"\.v(\d+)(?=(\.[^./]*)?$)")
_RANK = re.compile(r"\.rank\d+(?=(\.[^./]*)?$)")


class Author(NamedTuple):
    """The rank and attempt that wrote a record. Each attached job counts as an attempt."""

    rank: int
    attempt: int

    @property
    def is_attached(self) -> bool:
        return self.attempt >= ATTACHED


@dataclass(eq=False)
class Stored:
    """One artifact, alias or reference."""

    name: str
    #: The name under which its files were first stored.
    first_name: str
    author: Author
    #: How many records the ledger had when it was stored.
    order: int
    step: int | None = None
    #: False if its process had logged nothing, so that `step` says nothing.
    has_step: bool = False
    time: float = 0.0
    size: int | None = None
    digest: str | None = None
    metadata: Mapping[str, Any] | None = None
    #: For a folder, the files that belong to it, if they were recorded.
    files: frozenset[str] | None = None
    in_place: bool = False
    #: Whether a rewind has taken its step back.
    abandoned: bool = False
    reference: str | None = None
    is_alias: bool = False
    #: What an alias or a reference names in `artifacts/`. An alias that has none holds the files
    #: itself, as its artifact was overwritten.
    target: str | None = None
    #: Whether its files are also there as an earlier version, so that they may be replaced.
    is_kept: bool = False
    #: Counts the changes to its files and name, so that a digest of older files is not recorded.
    changes: int = 0


class Watcher(Protocol):
    """What is told of each change to a ledger."""

    def added(self, item: Stored) -> None: ...
    def renamed(self, item: Stored) -> None: ...
    def dropped(self, item: Stored) -> None: ...
    def released(self, item: Stored) -> None: ...
    def rewound(self) -> None: ...


class Ledger:
    """Apart from a rewind, applying a record takes the same time however many artifacts it has."""

    def __init__(self, folder: RunFolder, watcher: Watcher | None = None) -> None:
        self.folder = folder
        self.items: dict[str, Stored] = {}
        #: Those whose removal has begun. They are no longer among `items`.
        self.leaving: dict[str, Stored] = {}
        #: The names that have been removed, of which some may have been stored again.
        self.removed: set[str] = set()
        #: How many records it has, and how many it had at the last rewind.
        self.order = self.rewound_at = 0
        self._watcher = watcher
        self._versions: Counter[str] = Counter()
        #: By a folder's name: the items in it, at any depth.
        self._below: dict[str, set[str]] = defaultdict(set)
        #: By a name: the items whose target it is, and those whose target is in it.
        self._naming: dict[str, set[str]] = defaultdict(set)
        self._naming_below: dict[str, set[str]] = defaultdict(set)

    def apply(self, author: Author, record: Entry) -> None:
        self.order += 1
        match record:
            case Artifact(name=name, step=step):
                self._vacate(name)
                self._add(Stored(name, name, author, self.order, step, step > 0, record.time))
            case ArtifactContent(name=name) if name in self.items:
                item = self.items[name]
                item.size, item.digest, item.in_place = record.size, None, record.in_place
                item.files = None if record.files is None else frozenset(record.files)
                item.has_step = record.has_step
                item.changes += 1
            case ArtifactFacts():
                self._add_facts(author, record)
            case Alias(name=name, existing=target):
                self._vacate(name)
                self._add(Stored(name, name, author, self.order, is_alias=True, target=target))
            case ArtifactKept(name=name, kept_as=kept_as):
                self._keep(name, kept_as)
            case ArtifactChanging(name=name, leaving=False):
                self._detach_aliases(name)
                for item in self.within(name):
                    item.size = item.digest = None
                    item.changes += 1
            case ArtifactChanging(name=name) if name in self.items:
                self.leaving[name] = self._drop(self.items[name])
            case ArtifactRemoved(name=name):
                self.removed.add(name)
                if not self.leaving.pop(name, None) and name in self.items:
                    self._detach_aliases(name)
                    self._drop(self.items[name])
            case Rollback():
                self._rewind(author, record)

    def within(self, name: str) -> list[Stored]:
        """The item of that name, and the items in the folder of that name."""
        names = [name, *sorted(self._below.get(name, ()))]
        return [self.items[each] for each in names if each in self.items]

    def around(self, name: str) -> list[Stored]:
        """The folder artifacts that `name` lies in, the nearest first."""
        return [self.items[folder] for folder in folders_of(name) if folder in self.items]

    def holder(self, name: str) -> Stored | None:
        """The artifact of that name, or else the nearest one that it lies in."""
        return self.items.get(name) or next(iter(self.around(name)), None)

    def was_removed(self, name: str) -> bool:
        """Whether the records say that the file `name` has gone, alone or with its folder."""
        return not self.holder(name) and not self.removed.isdisjoint((name, *folders_of(name)))

    def aliases_into(self, name: str) -> list[Stored]:
        """The aliases that name `name`, or something in it."""
        names = sorted({*self._naming.get(name, ()), *self._naming_below.get(name, ())})
        return [self.items[each] for each in names if self.items[each].is_alias]

    def is_named(self, name: str) -> bool:
        """Whether an alias or a reference needs the files of `name`, or some of them."""
        wholly = any(self._naming.get(each) for each in (name, *folders_of(name)))
        return wholly or bool(self._naming_below.get(name))

    def free_version(self, name: str) -> str:
        """`model.v1.pt`, `model.v2.pt` and so on: one that the run has never had."""
        number = self._versions[name] + 1
        while unfetched.lexists(self.folder.artifact(_marked(name, f"v{number}"))):
            number += 1
        return _marked(name, f"v{number}")

    def content(self, item: Stored) -> Stored:
        """The item; for an alias, with the step, size, digest and metadata of what it names."""
        source = self.holder(item.target) if item.is_alias and item.target else None
        if source is None:
            return item
        named = replace(source, name=item.name, is_alias=True, target=item.target, in_place=False)
        if source.name != item.target:  # only a part of that folder
            named = replace(named, size=None, digest=None, files=None, metadata=None)
        return replace(named, metadata=item.metadata or named.metadata)

    def path(self, item: Stored) -> Path:
        """Where its files are. An alias is found even where a copy has dropped its link."""
        if item.reference:
            return Path(item.reference)
        own = self.folder.artifacts / on_disk(item.name)
        if item.target and not unfetched.exists(own):
            try:
                return self.folder.artifact(item.target)
            except ValueError:  # it leads out of the run
                return own
        set_aside = None if unfetched.lexists(own) else self.folder.replaced_artifact(item.name)
        return set_aside if set_aside and os.path.isdir(set_aside) else own

    def paths(self, rank: int = 0) -> dict[str, Path]:
        """Those of all ranks. A name that several ranks stored gives the files of `rank`."""
        paths = {name: self.path(item) for name, item in self.items.items()}
        for name in self.items:
            twin = self.items.get(rank_name(name, rank))
            if twin and twin.author.rank == rank != self.items[name].author.rank:
                paths[name] = paths[twin.name]
        return paths

    def files(self, item: Stored) -> dict[Path, int]:
        """Its files that are there, with their sizes. What others have added is left out."""
        path = self.path(item)
        found = files_in(path)
        if item.files is not None:
            return {path / on_disk(name): found[name] for name in item.files.intersection(found)}
        nested = [each.name[len(item.name) + 1 :] for each in self.within(item.name)]
        others = {name for name in nested if name}
        return {
            path / on_disk(name): size
            for name, size in found.items()
            if others.isdisjoint((name, *folders_of(name)))
        }

    def damage(self, item: Stored, *, thorough: bool = False) -> str | None:
        """What is wrong with it, by its files' sizes alone.

        Unless `thorough`, a folder is looked into only if it never got as far as a digest.
        """
        path = self.path(item)
        if item.reference:
            return None
        if not unfetched.exists(path):
            return f"the artifact {item.name!r} is missing"
        if item.size is None and os.path.isfile(path) and not item.is_alias and _is_empty(path):
            return f"the artifact {item.name!r} is empty"
        if not item.size or (not thorough and (item.in_place or (item.digest and path.is_dir()))):
            return None
        size = sum(self.files(item).values())
        if size < item.size:
            return f"the artifact {item.name!r} is cut short: it has {size} of {item.size} bytes"
        return None

    def problems(self) -> list[str]:
        """None where the whole folder is absent, as in a copy that was made without it."""
        if not self.items or not os.path.lexists(self.folder.artifacts):
            return []
        return [damage for damage in map(self.damage, self.items.values()) if damage]

    def name_of(self, real: Path) -> str | None:
        """The name of a path without links, if it lies in `artifacts/`."""
        root = Path(os.path.realpath(self.folder.artifacts))
        return as_name(real.relative_to(root).as_posix()) if root in real.parents else None

    def links(self) -> Iterator[tuple[str, str]]:
        """Each link in `artifacts/` that leads to something there, and what that is.

        They can be ahead of the records, after a kill or where the user has made one.
        """
        root = self.folder.artifacts
        for parent, folders, files in os.walk(root):
            for link in (Path(parent, name) for name in (*folders, *files)):
                if link.is_symlink() and unfetched.exists(link):
                    name = as_name(link.relative_to(root).as_posix())
                    target = self.name_of(link.resolve())
                    if target and (name in self.items or not self.around(name)):
                        yield name, target

    def _add_facts(self, author: Author, record: ArtifactFacts) -> None:
        name = record.name
        if record.reference:
            if name in self.items:
                self._drop(self.items[name])
            target = self.name_of(Path(os.path.realpath(record.reference)))
            reference = record.reference
            self._add(Stored(name, name, author, self.order, reference=reference, target=target))
        if item := self.items.get(name):
            for field in ("digest", "size", "metadata"):
                if getattr(record, field) is not None:
                    setattr(item, field, getattr(record, field))

    def _keep(self, name: str, kept_as: str) -> None:
        """The items move to their new names. Copies hold the old ones until those are replaced."""
        if version := _VERSION.search(kept_as):
            self._versions[name] = max(self._versions[name], int(version[1]))
        for alias in self.aliases_into(name):
            self._index(alias, present=False)
            alias.target = kept_as + str(alias.target)[len(name) :]
            self._index(alias, present=True)
        for item in self.within(name):
            new_name = kept_as + item.name[len(name) :]
            if new_name in self.items:
                self._drop(self.items[new_name])
            self._index(item, present=False)
            self._index(replace(item, size=None, digest=None, is_kept=True), present=True)
            item.name = new_name
            item.changes += 1
            # The earlier version of an alias is an artifact like any other.
            item.is_alias &= not version or item.target is not None
            self._index(item, present=True)
            if self._watcher:
                self._watcher.renamed(item)

    def _rewind(self, author: Author, rollback: Rollback) -> None:
        self.rewound_at = self.order
        if rollback.names is not None:
            return
        for item in self.items.values():
            # Another rank may have rewound sooner, and have stored something since.
            is_past = item.author == author or item.author.attempt < author.attempt
            if is_past and item.has_step and (item.step or 0) >= rollback.step:
                item.abandoned = True
        if self._watcher:
            self._watcher.rewound()

    def _vacate(self, name: str) -> None:
        self._detach_aliases(name)
        self.leaving.pop(name, None)
        for item in self.within(name):
            self._drop(item)

    def _detach_aliases(self, name: str) -> None:
        """The aliases into `name` become holders of the files that it has now."""
        for alias in self.aliases_into(name):
            holder = replace(self.content(alias), author=alias.author, target=None)
            self._index(alias, present=False)
            self._index(holder, present=True)

    def _add(self, item: Stored) -> None:
        self._index(item, present=True)
        if self._watcher:
            self._watcher.added(item)

    def _drop(self, item: Stored) -> Stored:
        self._index(item, present=False)
        if self._watcher:
            self._watcher.dropped(item)
            if item.target:
                for named in (*self.within(item.target), *self.around(item.target)):
                    self._watcher.released(named)
        return item

    def _index(self, item: Stored, *, present: bool) -> None:
        places = [(self._below, folder) for folder in folders_of(item.name)]
        if item.target:
            places += [(self._naming, item.target)]
            places += [(self._naming_below, folder) for folder in folders_of(item.target)]
        for index, key in places:
            if present:
                index[key].add(item.name)
            else:
                index[key].discard(item.name)
                if not index[key]:
                    del index[key]
        if present:
            self.items[item.name] = item
        else:
            del self.items[item.name]


def folders_of(name: str) -> Iterable[str]:
    """`a/b` and `a` for `a/b/c`."""
    parts = name.split("/")
    return ("/".join(parts[:depth]) for depth in range(len(parts) - 1, 0, -1))


def rank_name(name: str, rank: int) -> str:
    """What a rank's files are called where another rank has `name`: `model.rank1.pt`."""
    return _marked(name, f"rank{rank}")


def plain_name(name: str) -> str:
    """Without the marks of a version and a rank."""
    return _RANK.sub("", _VERSION.sub("", name))


def is_version(name: str) -> bool:
    return bool(_VERSION.search(name))


def files_in(path: Path) -> dict[str, int]:
    """The sizes of the files in a folder, by their names in it. A file itself has the name "".

    Links in the folder are neither listed nor followed. Files that are yet to be fetched count.
    """
    if not os.path.isdir(path):
        real = Path(os.path.realpath(path))
        return {"": unfetched.size_of(real)} if _is_file(real) else {}
    files = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return {
        as_name(file.relative_to(path).as_posix()): unfetched.size_of(file)
        for file in map(unfetched.file_of, files)
        if not file.is_symlink() and _is_file(file)
    }


def _is_file(path: Path) -> bool:
    return unfetched.is_unfetched(path) or os.path.isfile(path)


def _is_empty(file: Path) -> bool:
    return not file.stat().st_size


def _marked(name: str, mark: str) -> str:
    stem, suffix = os.path.splitext(name)
    return f"{stem}.{mark}{suffix}"
