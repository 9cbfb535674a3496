"""What a store says of a run's starts: the latest claim, whether it is alive, and how it ended."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from burn_telemetry._model.records import END_STATUSES
from burn_telemetry._process.heartbeat import is_alive
from burn_telemetry._remote import heads
from burn_telemetry._remote.heads import ATTACHED_CLAIM, CLAIMS, DATA, GUEST, Files, Head, in_run

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store

COMPLETE = ("finished", "pruned")
_CLAIM = re.compile(r"(\d{1,9})\.json")
_OBJECT_OF_CLAIM = re.compile(r"(\d+)r\d+-.*")


class Stored(NamedTuple):
    """A run as the store has it. `claim` is the number of its latest start, or -1."""

    claim: int
    #: What that start stored with its claim, if it made one.
    claimant: dict[str, Any]
    heads: dict[str, Head]
    files: Files

    @property
    def writers(self) -> list[dict[str, Any]]:
        """The processes that seem to be writing it."""
        own = [head for head in self.heads.values() if head.claim == self.claim]
        has_begun = any(not head.rank for head in own)
        processes = [head.process for head in own] + ([] if has_begun else [self.claimant])
        return [process for process in processes if is_alive(process)]

    @property
    def is_complete(self) -> bool:
        return is_complete(list(self.heads.values()))


def read_stored(store: Store, run: str) -> Stored:
    names = (key.rpartition("/")[2] for key in store.list(in_run(run, CLAIMS)))
    claim = max((int(match[1]) for match in map(_CLAIM.fullmatch, names) if match), default=-1)
    claimant = store.read_json(claim_key(run, claim)) if claim >= 0 else None
    found = heads.read_heads(store, run)
    # A new run with a random id makes no claim, and neither does `sync`.
    claim = max(claim, 0 if any(not head.rank for head in found.values()) else -1)
    # A rank that has given up waiting for rank 0 writes under the claim that is yet to be made.
    found = {key: head for key, head in found.items() if head.claim <= claim}
    return Stored(claim, claimant or {}, found, heads.merged(found.values()))


def claim_key(run: str, claim: int) -> str:
    return in_run(run, CLAIMS, f"{claim}.json")


def is_complete(found: list[Head]) -> bool:
    """Whether every rank of the latest start has finished, or `sync` has found so since."""
    own = [head for head in heads.current(found) if head.claim != GUEST]
    latest = max((head.claim for head in own), default=0)
    for head in found:
        claims = {entry.version.claim for entry in head.files.values()}
        is_later_sync = head.claim == GUEST and latest <= max(claims, default=-1) < ATTACHED_CLAIM
        if is_later_sync and head.status in COMPLETE:
            return True
    return bool(own) and all(head.status in COMPLETE for head in own)


def statuses(store: Store, run: str, claim: int) -> dict[int, str]:
    """By rank, for those that have uploaded anything in that start."""
    own = [head for head in heads.read_heads(store, run).values() if head.claim == claim]
    # A rank has several heads if its helper process has died and been replaced.
    found = {head.rank: "killed" for head in own}
    found |= {head.rank: "running" for head in own if is_alive(head.process)}
    return found | {head.rank: head.status for head in own if head.status in END_STATUSES}


def leftovers(store: Store, run: str, stored: Stored, claim: int) -> set[str]:
    """The keys that nothing needs once the start `claim` has written its head."""
    keys = {key for key, head in stored.heads.items() if GUEST < head.claim < claim}
    needed = heads.objects_of(stored.files)
    for key in store.list(in_run(run, DATA)):
        match = _OBJECT_OF_CLAIM.fullmatch(key.rpartition("/")[2])
        if match and int(match[1]) < claim and match[0] not in needed:
            keys.add(key)
    return keys
