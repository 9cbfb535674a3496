"""Options, names and the count of rows, which need no SDK."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._destinations.wandb import account, run_description, wandb_names
from burn_telemetry._destinations.wandb.history_rows import SentRows
from burn_telemetry._model.notices import Once
from burn_telemetry._model.versions import require_version
from tests.probes import notices
from tests.programs import python

_NAMES = st.text() | st.sampled_from(["step", "logged/step", "_step", "counters/a", "a b", "a-b"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"project": "team/vision"}, "give a team as `entity`"),
        ({"tags": ["x" * 65]}, "1 to 64 characters"),
        ({"job_type": "x" * 80}, "64 characters at most"),
        ({"mode": "on"}, "online, offline, disabled"),
    ],
)
def test_options_that_wandb_would_refuse_fail_before_training(options, cause):
    with pytest.raises(bt.ConfigError, match=cause):
        bt.Wandb(**options)


@given(st.lists(_NAMES, unique=True))
def test_different_names_stay_different_and_clear_of_the_clocks(logged):
    keys, tokens = set(map(wandb_names.key, logged)), set(map(wandb_names.token, logged))
    assert len(keys) == len(tokens) == len(logged)
    assert not keys & {"_step", wandb_names.STATUS, *wandb_names.clock_keys(["a"])}
    assert all(re.fullmatch(r"[A-Za-z0-9._-]{0,64}", token) for token in tokens)


def test_each_rank_and_key_is_a_run_of_its_own_in_one_group():
    def identity(rank, key):
        run = bt.RunInfo(id="a", name="n", dir=Path(), started=0, rank=rank, world_size=2, key=key)
        return run_description.identity(bt.Wandb(ranks="all"), run)

    found = [identity(0, "wandb"), identity(1, "wandb"), identity(0, "other")]
    assert [(run["id"], run["name"], run["group"]) for run in found] == [
        ("a", "n", "n"),
        ("a-rank1", "n (rank 1)", "n"),
        ("a-other", "n", "n"),
    ]


def test_a_job_type_from_the_environment_is_cut(monkeypatch):
    monkeypatch.setenv("WANDB_JOB_TYPE", "x" * 80)
    run = bt.RunInfo(id="a", name="n", dir=Path(), started=0)
    assert run_description.identity(bt.Wandb(), run)["job_type"] == "x" * 64


def test_a_config_that_the_server_would_refuse_loses_its_largest_values(caplog):
    config = {"lr": 0.1, "words": "w" * 9_000_000, "more": "m" * 8_000_000}
    run = bt.RunInfo(id="a", name="n", dir=Path(), started=0, config=config)
    sent = run_description.config(run, Once())
    assert (sent["lr"], sent["more"], "too large" in sent["words"]) == (0.1, config["more"], True)
    assert "does not get 'words'" in notices(caplog)[0]


def test_only_one_run_takes_the_agents(monkeypatch, caplog):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "taken-once")
    runs = [bt.RunInfo(id=id, name="n", dir=Path(), started=0) for id in "aab"]
    for run in runs:
        bt.Wandb().before_open(run)
    assert [bool(account.agents_variables(run)) for run in runs] == [True, True, False]
    assert "an earlier run has the agent's" in notices(caplog)[0]


@pytest.mark.parametrize(("make", "old"), [(bt.Wandb, "0.19.8"), (bt.Rerun, "0.22.1")])
def test_a_version_that_cannot_work_is_refused_by_name(make, old, monkeypatch):
    require_version.cache_clear()
    monkeypatch.setattr("importlib.metadata.version", lambda package: old)
    with pytest.raises(bt.ConfigError, match=f"or later, and {old} is installed"):
        make()


def test_after_a_change_of_filters_only_later_records_are_sent():
    def sent(filters, held, times):
        ledger = SentRows(state, filters, held)
        rows = [(ledger.number(time), time) for time in times]
        ledger.store()
        return [(row, time) for row, time in rows if ledger.lacks(row)]

    state = {}
    assert sent(["few"], 0, [1, 3]) == [(0, 1), (1, 3)]
    assert sent(["all"], 2, [1, 2, 3, 4, 5]) == [(2, 4), (3, 5)]
    assert sent(["all"], 3, [1, 2, 3, 4, 5, 6]) == [(3, 5), (4, 6)]


@given(st.lists(st.tuples(st.lists(st.sampled_from([None, 0, 1])), st.integers(0, 3)), min_size=1))
def test_rows_of_attached_jobs_arrive_once_in_whatever_order_they_are_replayed(openings):
    state, server, logged = {}, [], []
    for live, lost in [*openings, ([], 0)]:
        rows = SentRows(state, [], len(server))
        replayed = sorted(logged, key=lambda record: -1 if record[0] is None else record[0])
        news = [(job, len(logged) + at) for at, job in enumerate(live)]
        numbered = [(rows.number(1.0, record[0]), record) for record in replayed + news]
        sent = [(number, record) for number, record in numbered if rows.lacks(number)]
        rows.store()
        server += sent[: max(len(sent) - lost, 0)]
        logged += news
    assert [number for number, _ in server] == list(range(len(logged)))
    assert {record for _, record in server} == set(logged)


@pytest.mark.slow
def test_disabled_writes_nothing_and_training_never_imports_the_sdk():
    code = """if True:
        import sys, burn_telemetry as bt
        with bt.Run([bt.Wandb(mode="disabled")], "run", strict=True, close_timeout=120) as run:
            run.log({"loss": 0.5})
        assert "wandb" not in sys.modules
    """
    python("-c", code)
    assert not Path("run/wandb").exists()


def test_sync_does_not_use_settings_found_in_a_run(tmp_path):
    assert bt.Wandb().needs_trust(tmp_path) is None
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\n")
    assert "your W&B key" in bt.Wandb().needs_trust(tmp_path)
