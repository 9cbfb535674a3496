"""`bt.start`: which destinations a config gives, and what stops a job before it starts."""

import re
from pathlib import Path

import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf

import burn_telemetry as bt
from burn_telemetry._hydra.compose import compose_logging
from burn_telemetry._read.state import read_state
from tests.hydra import own
from tests.hydra.conftest import VERSION
from tests.probes import notices

OWN = "tests.hydra.own"


def test_a_run_gets_the_jobs_folder_config_and_overrides(app):
    app.run(
        "lr=0.5", "+twice=${lr}", "hydra.run.dir=out", "hydra.job.chdir=true", "telemetry.tags=[a]"
    )
    history = bt.load("out")
    assert (history.status, history.last) == ("finished", {"loss": 0.5})
    assert (history.config["twice"], history.config["telemetry"]["name"]) == (0.5, history.name)
    info = read_state(Path("out")).info
    assert (info.overrides[0], info.tags, info.sweep) == ("lr=0.5", ("a",), None)


def test_values_that_do_not_resolve_do_not_stop_the_run(app):
    config = """
        defaults: [_self_, logger: memory]
        later: ???
        model: {size: 3, same: "${.size}", broken: "${nowhere}", all: [1, "${unknown:}", "???"]}
        loop: ${loop}
    """
    app.write("config", config)
    app.run()
    stored = bt.load(app.runs[0].dir).config
    assert (stored["later"], stored["loop"]) == ("???", "${loop}")
    expected = {"size": 3, "same": 3, "broken": "${nowhere}", "all": [1, "${unknown:}", "???"]}
    assert stored["model"] == expected


@pytest.mark.parametrize(
    "config",
    [
        "lr: 0.1",
        "defaults: [logger: null]",
        "logger: null\ntelemetry: null",
        "logger: {level: INFO}",
    ],
)
def test_logger_and_telemetry_may_be_absent(app, config):
    app.write("config", config)
    app.run("hydra.run.dir=out")
    assert (app.statuses, app.runs[0].destinations) == (["finished"], {})
    assert app.runs[0].dir == Path("out").absolute()


def test_a_plain_logger_value_is_pointed_out(app):
    app.write("config", "logger: console")
    assert "`- logger: console` in the config's defaults list" in app.run()


def test_an_apps_own_loggers_are_left_alone(app):
    app.write(
        "config", "defaults: [_self_, logger: null]\nlogger: {wandb: {group: g}, aim: {x: 1}}"
    )
    app.write("logger/csv", f"csv: {{_target_: {OWN}.Foreign, dir: '${{nowhere}}'}}")
    app.write("logger/tensorboard", f"tensorboard: {{_target_: {OWN}.Foreign}}")
    app.write("logger/many_loggers", "defaults: [csv, tensorboard]")
    for choice in ("csv", "many_loggers", "many_loggers+memory"):
        app.run(f"logger={choice}")
    assert [list(run.destinations) for run in app.runs] == [[], [], ["memory"]]
    assert {"csv", "tensorboard"} <= set(app.configs[2].logger)


@pytest.mark.filterwarnings("ignore:(?s).*whitelist")
def test_hydra_can_instantiate_our_nodes(app):
    cfg = app.compose("logger=otel", "logger.otel.include=[a]", "logger.otel.headers.b=c")
    assert instantiate(cfg.logger.otel) == bt.OTel(include=["a"], headers={"b": "c"})


@pytest.mark.filterwarnings("ignore:(?s).*whitelist")
def test_an_apps_own_destination_by_target(app):
    option = f"""
        pager:
          _target_: {OWN}.Pager
          number: ${{seed}}
          level: EPOCH
          client: {{_target_: fractions.Fraction, numerator: 3}}
        hand: {{_target_: {OWN}.Handmade, size: 4}}
    """
    app.write("logger/own", option)
    app.run("logger=own+memory", "seed=555")
    found = app.runs[0].destinations
    assert (found["pager"].number, found["pager"].level, found["pager"].client) == ("555", 2, 3)
    assert (found["hand"].size, set(found)) == (4, {"pager", "hand", "memory"})


@pytest.mark.filterwarnings("ignore:(?s).*whitelist")
@pytest.mark.parametrize("factory", ["pager_for", "maybe_pager", "Pager.of_team"])
def test_a_factory_that_is_annotated_to_return_a_destination(app, factory):
    app.write("logger/own", f"mine: {{_target_: {OWN}.{factory}, team: 'seed-${{seed}}'}}")
    app.run("logger=own")
    assert app.runs[0].destinations == {"mine": own.Pager(number="seed-0")}


@pytest.mark.skipif(bool(VERSION), reason="Hydra 1.3 has no execution whitelist")
def test_the_whitelist_holds_for_factories_and_not_for_classes():
    from hydra.utils import execution_whitelist

    factory = {"logger": {"mine": {"_target_": f"{OWN}.pager_for", "team": "a"}}}
    with execution_whitelist("another.*"):
        bt.start({"logger": {"mine": {"_target_": f"{OWN}.Pager", "number": 1}}}).close()
        with pytest.raises(bt.ConfigError, match="whitelist"):
            bt.start(factory)
    with execution_whitelist(f"{OWN}.pager_for"), bt.start(factory) as run:
        assert list(run.destinations) == ["mine"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["-m", "seed=0,1"]], ids=["run", "sweep"])
@pytest.mark.parametrize(
    ("given", "notice"),
    [
        ("wandb: {project: p}", "logger.wandb is given options but is not chosen"),
        (f"mine: {{_target_: {OWN}.unannotated}}", "annotate it with `-> bt.Destination`"),
        ("comet: {_target_: no_comet.Logger}", "logger.comet is not opened"),
    ],
)
def test_what_opens_nothing_gets_one_notice(app, mode, given, notice):
    app.write("config", "defaults: [_self_, logger: null]\nseed: 0")
    app.write("experiment/a", f"# @package _global_\nlogger: {{{given}}}")
    assert app.run(*mode, "+experiment=a").count(notice) == 1
    assert set(app.statuses) == {"finished"}


def test_a_strict_run_refuses_a_target_that_cannot_be_imported():
    with pytest.raises(bt.ConfigError, match="no_comet"):
        bt.start({"logger": {"comet": {"_target_": "no_comet.L"}}, "telemetry": {"strict": True}})


def test_cfg_job_reports_a_wrong_option(app):
    printed = app.run("logger=jsonl", "logger.jsonl.level=bogus", "--cfg", "job", code=1)
    assert "logger.jsonl.level: unknown level 'bogus'" in printed
    assert "_target_" not in printed


def test_the_output_folder_is_the_runs_under_compose_too(app):
    cfg = app.compose("logger=jsonl", "logger.jsonl.path=${hydra:runtime.output_dir}/a.jsonl")
    with bt.start(cfg) as run:
        run.log({"loss": 1})
    assert '"loss"' in (run.dir / "a.jsonl").read_text()


def test_a_job_can_attach_to_another_run(app):
    app.run("hydra.run.dir=out")
    app.run("telemetry.attach=out", task=lambda cfg: bt.start(cfg).log({"eval": 1}, step=0) or 7)
    history = bt.load("out")
    assert (history.last, history.result) == ({"loss": 0.1, "eval": 1}, 0.1)
    assert history.config["telemetry"]["attach"] is None


def test_logger_may_be_one_destination_or_a_list():
    memory = {"_target_": "burn_telemetry.Memory"}
    for logger, keys in [(memory, ["memory"]), ([memory, memory], ["memory", "memory1"])]:
        with bt.start({"logger": logger}) as run:
            assert list(run.destinations) == keys


def test_a_destination_is_turned_off_with_null(app):
    app.run("logger=memory+jsonl", "logger.jsonl=null")
    assert list(app.runs[0].destinations) == ["memory"]


MISTAKES = {
    f"p: {{_target_: {OWN}.Pager, number: 1, retrys: 2}}": "Did you mean 'retries'",
    f"p: {{_target_: {OWN}.Pager, number: 1, retries: x}}": "logger.p.retries must be a whole",
    f"p: {{_target_: {OWN}.Pager}}": "logger.p needs a value for 'number'",
    f"p: {{_target_: {OWN}.Pagr}}": f"logger.p: the _target_ '{OWN}.Pagr' cannot be imported",
    f"p: {{_target_: {OWN}.NeedsSdk}}": "pip install 'such-sdk>=2'",
    "defaults: [memory]\nmemory: {level: step}": "logger.memory.level: unknown level 'step'",
    "defaults: [memory]\nmemory: {ranks: one}": "logger.memory.ranks cannot be 'one'",
    "defaults: [otel]\notel: {timeout: -1}": "logger.otel.timeout must be above 0",
    "defaults: [otel]\nendpoint: x": "write logger.otel.endpoint",
    "defaults: [otel]\notle: {endpoint: x}": "Did you mean logger.otel?",
    "---\n# @package _global_\ndefaults: [otel]\nlogger: {otel: {level: fit}}": "very first line",
    f"p: {{_target_: {OWN}.pager_for, tem: a}}": "Did you mean 'team'",
    "defaults: [jsonl]\njsonl: {path: 's3://b/r'}": "logger.jsonl.path must be a path on this",
    "defaults: [tensorboard]\ntensorboard: {dir: 's3://b/l'}": "tensorboard.dir must be a path on",
    "# @package _global_\ntelemetry: {dir: 'gs://b/r'}": "not a URL (gs://...)",
    "# @package _global_\ntelemetry: {projct: a}": "Did you mean 'project'",
    "# @package _global_\ndefaults: [none]\ntelemetry: {tgas: a, on: 1}": "Did you mean 'tags'",
    "# @package _global_\ntelemetry: {metrics: {loss: {goal: low}}}": "goal",
    "# @package _global_\ntelemetry: {resume: maybe}": "telemetry.resume cannot be 'maybe'",
}


@pytest.mark.parametrize(("option", "message"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_stops_the_app_before_its_job(app, option, message):
    app.write("logger/wrong", option)
    printed = app.run("logger=wrong", code=1)
    assert message in printed
    assert "Traceback" not in printed
    assert not app.configs


def test_a_missing_sdk_in_a_later_job_stops_the_sweep_before_its_first(app):
    app.write("logger/wrong", f"p: {{_target_: {OWN}.NeedsSdk}}")
    printed = app.run("-m", "logger=memory,wrong", code=1)
    assert "pip install 'such-sdk>=2'" in printed
    assert "Traceback" not in printed
    assert not app.configs


def test_a_mistake_in_a_swept_experiment_stops_the_sweep_before_its_first_batch(app):
    app.write("experiment/good", "# @package _global_\nlr: 1")
    app.write("experiment/bad", "# @package _global_\nlogger: {memory: {level: step}}")
    printed = app.run("-m", "+experiment=good,bad", "hydra.sweeper.max_batch_size=1", code=1)
    assert "unknown level 'step'" in printed
    assert not app.configs


def test_a_destinations_own_value_must_resolve(app):
    with pytest.raises(bt.ConfigError, match=r"logger\.jsonl\.path: .*nowhere"):
        bt.start(app.compose("logger=jsonl", "logger.jsonl.path=${nowhere}"))


def test_in_a_notebook_each_start_is_a_run_of_its_own(app, caplog):
    cfg = app.compose("+tag=${run_name:}")
    name = cfg.tag
    with bt.start(cfg) as first:
        assert first.name == name == cfg.tag
    with bt.start(cfg) as second:
        assert second.name == cfg.tag
    assert first.dir == Path("runs", name).absolute()
    assert second.dir.parent == first.dir.parent
    assert not notices(caplog)


def test_the_hydra_node_is_not_stored(app):
    with bt.start(app.compose(return_hydra_config=True)) as run:
        assert set(bt.load(run.dir).config) == {"logger", "telemetry", "lr", "seed"}


@pytest.mark.parametrize("make", [dict, OmegaConf.create])
def test_a_config_that_hydra_never_saw(make):
    logger = {"memory": {"_target_": "burn_telemetry.Memory"}}
    config = {"logger": logger, "telemetry": {"dir": "here"}, "tag": "x-${run_name:}"}
    with bt.start(make(config)) as run:
        run.log({"loss": 1})
    assert re.fullmatch(r"\d{10}-[a-z]+-[a-z]+", run.name)
    assert run.destinations["memory"].history.last == {"loss": 1}
    assert bt.load("here").config["tag"] == f"x-{run.name}"


def test_what_is_no_config_is_refused():
    with pytest.raises(TypeError, match=r"use bt\.Run"):
        bt.start([bt.Memory()])
    with pytest.raises(bt.ConfigError, match="telemetry has no option 'projct'"):
        bt.start({"telemetry": {"projct": "a"}})


def test_composing_for_the_command_line(app):
    assert compose_logging([])[0] == {}
    app.write("logger/team", "defaults: [jsonl]\njsonl: {level: fit}")
    found, telemetry = compose_logging(["logger=team+otel", "telemetry.project=p"], "conf")
    assert found == {"jsonl": bt.Jsonl(level="fit"), "otel": bt.OTel()}
    assert telemetry.project == "p"


def test_composing_an_apps_own_config_for_the_command_line(app):
    overrides = ["logger=jsonl", "logger.jsonl.path=${hydra:runtime.output_dir}/${seed}.jsonl"]
    found, settings = compose_logging([*overrides, "hydra.run.dir=out"], "conf", "config")
    assert found == {"jsonl": bt.Jsonl(path="out/0.jsonl")}
    assert settings.dir == Path("out").absolute()


@pytest.mark.parametrize(
    ("overrides", "folder", "message"),
    [
        (["logger=otle"], None, "no logger 'otle'"),
        (["logger=otel", "logger.otel.timeout=soon"], None, "'soon'.*could not be converted"),
        (["logger=otel", "logger.otel.level=step"], None, "unknown level"),
        (["logger=otel,rerun"], None, "Ambiguous"),
        (["logger"], None, "logger"),
        (["logger=torn"], "conf", "torn.yaml"),
        ([], "nowhere", "nowhere does not exist"),
    ],
)
def test_composing_for_the_command_line_fails_clearly(app, overrides, folder, message):
    app.write("logger/torn", "a: [1")
    with pytest.raises(bt.ConfigError, match=message):
        compose_logging(overrides, folder)
