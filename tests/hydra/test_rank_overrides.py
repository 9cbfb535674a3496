"""Ranks whose launcher tells each its number by an override."""

from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.reliability.test_rank_layouts import journals, task, together


def test_ranks_that_are_told_their_number_are_one_run(app):
    program = app.script("bt.start(cfg).log({'loss': 1.0})")
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
    keys = ("local_rank", "rank", "dist.node_rank")
    together(
        *(
            (
                [program, "hydra.run.dir=out", *(f"+{key}={rank}" for key in keys)],
                {"env": group | {"RANK": str(rank)}},
            )
            for rank in range(2)
        )
    )
    assert len(bt.load_sweep("out").runs) == 1
    assert journals(Path("out")) == [(0, 0), (1, 0)]


@pytest.mark.parametrize(("key", "runs"), [("local_rank", 1), ("lora.rank", 2)])
def test_among_tasks_of_srun_a_bare_rank_is_a_setting(app, key, runs):
    words = [app.script("bt.start(cfg).log({'loss': 1.0})"), "hydra.run.dir=out"]
    together(*(([*words, f"+{key}={n}"], {"env": task(n, 2)}) for n in range(2)))
    assert len(bt.load_sweep("out").runs) == runs
