"""Joining the artifact records of nodes that share no disk, and so may have chosen the same names.

On one disk, a rank sees that another has a name, and stores its file as `model.rank1.pt`. Across
nodes, a reader of the bucket moves the file there, and this gives the records the same result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from burn_telemetry._journal.ledger import Author, rank_name
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    ArtifactContent,
    ArtifactFacts,
    ArtifactKept,
    ArtifactRemoved,
)

#: The records of one process, in the order written.
Stream = Sequence[tuple[Author, Any]]
_Name = tuple[Author, str]


def joined(streams: list[Stream], apart: Container[Author]) -> list[Stream]:
    """`apart` are those that did not write to rank 0's folder.

    Where a lower rank still has the name, a file gets its rank's name, a folder becomes part of
    the other's, and an alias is left out.
    """
    holders: dict[tuple[int, str], set[int]] = defaultdict(set)
    files: set[_Name] = set()
    for author, record in (pair for stream in streams for pair in stream):
        if isinstance(record, Artifact | Alias):
            holders[author.attempt, record.name].add(author.rank)
        elif isinstance(record, ArtifactKept):
            holders[author.attempt, record.kept_as].add(author.rank)
            if (author, record.name) in files:
                files.add((author, record.kept_as))
        elif isinstance(record, ArtifactRemoved):
            holders[author.attempt, record.name].discard(author.rank)
        elif isinstance(record, ArtifactContent) and record.files is None:
            files.add((author, record.name))

    def gives_way(author: Author, name: str) -> bool:
        ranks = holders.get((author.attempt, name), ())
        return author in apart and any(rank < author.rank for rank in ranks)

    def own_name(author: Author, name: str) -> str:
        is_moved = gives_way(author, name) and (author, name) in files
        return rank_name(name, author.rank) if is_moved else name

    def is_shared_folder(author: Author, name: str) -> bool:
        others = (Author(rank, author.attempt) for rank in holders.get((author.attempt, name), ()))
        return (author, name) not in files and any(gives_way(other, name) for other in others)

    def renamed(stream: Stream) -> Iterator[tuple[Author, Any]]:
        for author, record in stream:
            name = getattr(record, "name", "")
            if gives_way(author, name) and (author, name) not in files:
                continue
            if isinstance(record, ArtifactKept):
                record = record._replace(kept_as=own_name(author, record.kept_as))
            elif isinstance(record, Alias):
                record = record._replace(existing=own_name(author, record.existing))
            elif isinstance(record, ArtifactContent) and is_shared_folder(author, name):
                record = record._replace(files=None)
            elif isinstance(record, ArtifactFacts) and is_shared_folder(author, name):
                record = record._replace(digest=None)
            yield author, record._replace(name=own_name(author, name)) if name else record

    return [list(renamed(stream)) for stream in streams]
