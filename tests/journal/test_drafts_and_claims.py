"""The one way to replace a file, to claim one, and to outlast a passing fault."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from burn_telemetry._journal.claims import claim, claim_turn, create_first
from burn_telemetry._journal.drafts import replacing
from burn_telemetry._journal.retrying import retried


def test_a_file_is_replaced_whole_or_not_at_all():
    path = Path("file")
    with replacing(path) as draft:
        draft.write_text("first")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:  # noqa: PT012
        draft.write_text("half of the sec")
        raise KeyboardInterrupt
    assert (os.listdir(), path.read_text()) == (["file"], "first")


@pytest.mark.parametrize("links", [True, False])
def test_one_of_many_gets_a_claim_and_may_ask_again(links, monkeypatch):
    def no_link(*paths):
        raise OSError(errno.EPERM, "no links here")

    if not links:
        monkeypatch.setattr(os, "link", no_link)
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(lambda number: claim(Path("claim"), {"owner": number}), range(8)))
    assert got.count(True) == 1
    assert [claim(Path("claim"), {"owner": number}) for number in range(8)] == got
    assert os.listdir() == ["claim"]


def test_a_try_that_failed_after_it_had_made_the_file_still_wins(monkeypatch):
    link = os.link

    def link_and_lose_the_answer(*paths):
        link(*paths)
        raise OSError(errno.EIO, "the server did not answer")

    monkeypatch.setattr(os, "link", link_and_lose_the_answer)
    assert [create_first(Path("claim"), {"ranks": (0, 1)}) for _ in range(2)] == [True, False]


def test_a_turn_steps_over_the_dead_and_waits_for_the_living():
    def turn(token):
        return claim_turn(lambda number: Path(f"{number}.claim"), token)

    Path("0.claim").write_text(json.dumps({"pulse": 0.0}))
    Path("1.claim").write_text("damaged")
    assert [turn("a"), turn("b"), turn("a")] == [Path("2.claim"), None, Path("2.claim")]
    Path("2.claim").unlink()
    assert turn("b") == Path("2.claim")


@pytest.mark.parametrize(("error", "tries"), [(OSError, 3), (ValueError, 1)])
def test_only_a_fault_of_the_system_is_tried_again(error, tries):
    calls = []

    def fail():
        calls.append(1)
        raise error

    with pytest.raises(error):
        retried(fail)
    assert len(calls) == tries
