"""The `logger` group: what a choice composes to."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from hydra.errors import ConfigCompositionException, MissingConfigException
from omegaconf import MISSING, OmegaConf

import burn_telemetry as bt
from burn_telemetry._destinations import BUILT_IN
from burn_telemetry._hydra import catalog, nodes

TEAM = """
    defaults:
      - otel
      - _self_
    otel:
      endpoint: http://collector.invalid:4318
"""


@pytest.mark.parametrize(("option", "name"), BUILT_IN.items())
def test_an_option_composes_to_its_class_with_its_defaults(app, option, name):
    needed = {"urls": "json://127.0.0.1"} if option == "alerts" else {}  # it is never opened
    cfg = app.compose(f"logger={option}", *(f"logger.{option}.{k}={v}" for k, v in needed.items()))
    assert cfg.logger[option]._target_ == f"burn_telemetry.{name}"
    assert nodes.destinations_of(cfg) == {option: getattr(bt, name)(**needed)}


@pytest.mark.parametrize("parts", [("otel", "rerun", "wandb"), ("wandb", "otel", "rerun")])
def test_options_join_in_any_order(app, parts):
    cfg = app.compose(f"logger={'+'.join(parts)}", "logger.wandb.mode=offline")
    assert tuple(cfg.logger) == parts
    assert cfg.logger.wandb.mode == "offline"


@pytest.mark.parametrize(
    "typed",
    [
        ["logger=OTel+Rerun"],
        ["logger=[otel,rerun]"],
        ["logger=[OTEL,rerun,otel]"],
        ["logger=otel+rerun+OTel"],
        ["logger=otel+rerun+"],
        ["logger=otel + rerun"],
        ["logger='otel,rerun'"],
        ["+logger=otel+rerun"],
        ["++logger=otel+rerun"],
        ["logger=otel", "+logger=rerun"],
        ["+logger=otel", "+logger=rerun"],
        ["logger=none+otel+rerun"],
    ],
    ids=" ".join,
)
def test_choices_as_people_type_them(app, typed):
    assert OmegaConf.to_yaml(app.compose(*typed)) == OmegaConf.to_yaml(
        app.compose("logger=otel+rerun")
    )


@pytest.mark.parametrize("defaults", ["[_self_]", "[_self_, logger: null]"])
@pytest.mark.parametrize("typed", ["logger=otel", "+logger=otel"])
def test_the_plus_does_not_matter(app, defaults, typed):
    app.write("config", f"defaults: {defaults}")
    assert list(app.compose(typed).logger) == ["otel"]


@pytest.mark.parametrize("typed", ["logger=none", "logger=None", "logger=null", "~logger"])
def test_no_logger(app, typed):
    assert not app.compose(typed).get("logger")


@pytest.mark.parametrize(
    ("typed", "unknown", "near"),
    [
        ("logger=otle", "otle", "otel"),
        ("+logger=otle", "otle", "otel"),
        ("logger=otel+rerunn", "rerunn", "rerun"),
        ("logger=[otel,teem]", "teem", "team"),
    ],
)
def test_an_unknown_part_is_named_and_the_options_are_listed(app, typed, unknown, near):
    app.write("logger/team", TEAM)
    with pytest.raises(MissingConfigException) as caught:
        app.compose(typed)
    message = str(caught.value)
    assert f"no logger {unknown!r}. Did you mean {near!r}?" in message
    assert {*BUILT_IN, "none", "team"} <= set(message.split())


@pytest.mark.parametrize(
    "override", ["logger.otel.endpont=x", "logger.otel.timeout=soon", "telemetry.strict=maybe"]
)
def test_a_wrong_key_or_type_does_not_compose(app, override):
    with pytest.raises(ConfigCompositionException, match=override.partition("=")[0]):
        app.compose("logger=otel", override)


def test_values_as_people_type_them(app, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    cfg = app.compose(
        "logger=otel+jsonl",
        "logger.otel.level=EPOCH",
        "logger.otel.protocol=GRPC",
        "logger.otel.include=val/*",
        "logger.otel.headers.x-team=vision",
        "logger.otel.resource_attributes={rack: 7}",
        "logger.jsonl.level=1",
        "logger.jsonl.path=~/metrics.jsonl",
    )
    otel, jsonl = nodes.destinations_of(cfg).values()
    assert (otel.level, otel.protocol, otel.include) == (bt.Level.EPOCH, "grpc", ("val/*",))
    assert (otel.headers, otel.resource_attributes) == ({"x-team": "vision"}, {"rack": 7})
    assert (jsonl.level, jsonl.path) == (bt.Level.FIT, Path("/home/someone/metrics.jsonl"))


@pytest.mark.parametrize("typed", ["team+rerun", "Team+rerun", "team+otel+rerun", "[team,rerun]"])
def test_an_apps_option_extends_ours_and_joins(app, typed):
    app.write("logger/team", TEAM)
    cfg = app.compose(f"logger={typed}", "logger.otel.timeout=3")
    assert list(cfg.logger) == ["otel", "rerun"]
    assert (cfg.logger.otel.endpoint, cfg.logger.otel.timeout) == (
        "http://collector.invalid:4318",
        3,
    )


def test_an_apps_option_is_typed(app):
    app.write("logger/team", TEAM.replace("endpoint", "endpont"))
    with pytest.raises(ConfigCompositionException, match="endpont"):
        app.compose("logger=team")


def test_an_experiment_chooses_loggers(app):
    experiment = """
        # @package _global_
        defaults:
          - override /logger: otel+rerun
        logger:
          otel: {level: epoch}
    """
    app.write("experiment/big", experiment)
    cfg = app.compose("+experiment=big")
    assert (list(cfg.logger), cfg.logger.otel.level) == (["otel", "rerun"], "epoch")


def test_two_of_one_kind(app):
    app.write("logger/two", "defaults: [jsonl, jsonl@rare, _self_]\nrare: {level: epoch, path: b}")
    found = nodes.destinations_of(app.compose("logger=two", "logger.rare.format=dllogger"))
    assert found == {"jsonl": bt.Jsonl(), "rare": bt.Jsonl(level=2, path="b", format="dllogger")}


@pytest.mark.parametrize("defaults", ["[_self_, logger: debug]", "[logger: debug, _self_]"])
def test_the_app_wins_wherever_its_self_stands(app, defaults):
    config = f"""
        defaults: {defaults}
        logger:
          console: {{level: fit}}
        telemetry: {{project: mine, strict: false}}
        hydra:
          sweep: {{subdir: here}}
    """
    app.write("config", config)
    cfg = app.compose(return_hydra_config=True)
    assert (cfg.logger.console.level, cfg.logger.jsonl.ranks) == ("fit", "all")
    assert (cfg.telemetry.project, cfg.telemetry.strict) == ("mine", False)
    assert (cfg.telemetry.close_timeout, cfg.hydra.sweep.subdir) == (10, "here")


@pytest.mark.parametrize("place", ["conf", "searchpath", "config-dir", "store"])
def test_an_apps_option_of_the_same_name_wins(app, store, place):
    arguments = ["logger=wandb+memory"]
    if place == "store":
        store.store("wandb", {"wandb": {"mine": True}}, group="logger")
    else:
        app.write(
            "logger/wandb" if place == "conf" else "../more/logger/wandb", "wandb: {mine: true}"
        )
        more = app.conf.parent / "more"
        arguments += {"searchpath": [f"hydra.searchpath=[file://{more}]"]}.get(place, [])
        arguments += {"config-dir": ["--config-dir", str(more)]}.get(place, [])
    app.run(*arguments)
    assert app.configs[0].logger.wandb == {"mine": True}
    assert list(app.runs[0].destinations) == ["memory"]


def test_an_option_of_the_same_name_can_extend_ours(app):
    app.write("logger/wandb", "defaults: [/burn_telemetry/wandb, _self_]\nwandb: {entity: lab}")
    assert nodes.destinations_of(app.compose("logger=wandb")) == {"wandb": bt.Wandb(entity="lab")}


@pytest.mark.parametrize("empty", [MISSING, None, {}])
@pytest.mark.parametrize("through_a_base", [False, True])
def test_an_app_with_a_dataclass_config(app, store, empty, through_a_base):
    @dataclass
    class Config:
        logger: Any = field(default_factory=lambda: empty)
        lr: float = 0.1

    @dataclass
    class Primary(Config):
        defaults: list = field(default_factory=lambda: ["_self_", {"logger": "memory"}])

    store.store("base", Config)
    store.store("primary", Primary)
    app.write("config", "defaults: [base, logger: memory, _self_]")
    name = "config" if through_a_base else "primary"
    app.run("logger=memory+jsonl", "logger.jsonl.level=fit", "telemetry.project=p", name=name)
    assert list(app.runs[0].destinations) == ["memory", "jsonl"]


def test_an_app_without_the_group_keeps_its_own_keys(app):
    app.write("config", "logger: INFO\ntelemetry: {enabled: true}")
    cfg = app.compose("logger=DEBUG", "telemetry.enabled=false")
    assert cfg == {"logger": "DEBUG", "telemetry": {"enabled": False}}


@pytest.mark.parametrize(
    ("own", "typed", "expected"),
    [
        ("tensorboard", "logger=wandb", {"logger": "wandb"}),
        ("INFO", "++logger=DEBUG", {"logger": "DEBUG"}),
        ("INFO", "~logger", {}),
        ("{level: INFO}", "logger=null", {"logger": None}),
        ("{level: INFO}", "logger=false", {"logger": False}),
        ("{level: INFO}", "~logger", {}),
    ],
)
def test_a_plain_key_is_overridden_as_it_is_without_us(app, own, typed, expected):
    app.write("base", f"logger: {own}")
    app.write("config", "defaults: [base, _self_]")
    assert app.compose(typed) == expected


def test_a_plain_key_can_be_swept(app):
    app.write("config", "logger: INFO")
    app.run("-m", "logger=DEBUG,debug", task=app.configs.append)
    assert app.configs == [{"logger": "DEBUG"}, {"logger": "debug"}]


def test_a_choice_joins_a_mapping_of_the_apps_own(app):
    app.write("config", "logger: {otel: {timeout: 3}}")
    assert nodes.destinations_of(app.compose("logger=otel")) == {"otel": bt.OTel(timeout=3)}


def test_a_bare_home_folder_reaches_the_jobs_of_a_sweep(app, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    app.run("-m", "seed=1", "telemetry.dir=~/my runs")
    assert bt.load("home/my runs").name == app.names[0]


def test_a_choice_that_the_apps_own_null_removes_is_pointed_out(app):
    app.write("config", "defaults: [{logger: console}, _self_]\nlogger: null")
    assert "logger=memory opens nothing" in app.run("logger=memory")


def test_options_for_a_logger_that_is_not_chosen_are_pointed_out(app):
    assert "logger.otel is given options but is not chosen" in app.run("+logger.otel.timeout=1")
    assert "not chosen" not in app.run("++logger.memory.level=fit")


def test_a_sweeps_override_is_pointed_out_when_the_defaults_choose_no_logger(app):
    app.write("config", "defaults: [_self_, logger: null]\nseed: 0")
    printed = app.run("-m", "seed=0,1", "+logger.wandb.project=p")
    assert printed.count("logger.wandb is given options but is not chosen") == 1


@pytest.mark.parametrize("preset", catalog.presets())
def test_presets_hold_only_valid_destinations(app, preset):
    app.write("logger/tensorboard", "tensorboard: {mine: true}")
    cfg = app.compose(f"logger={preset}")
    nodes.check(cfg, sdks=False)
    assert list(nodes.destinations_of(cfg)) == list(cfg.logger)
    assert bool(cfg.logger) == (preset != "none")


def test_a_preset_keeps_its_values_in_a_join(app):
    assert app.compose("logger=quiet+console").logger.console.level == "epoch"


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
    ids=["crlf", "bom", "utf-16"],
)
def test_yaml_as_windows_saves_it(app, encode):
    team = app.write(
        "logger/team", "# @package _global_\ndefaults: [otel]\ntelemetry: {project: é}"
    )
    big = app.write(
        "experiment/big", "# @package _global_\ndefaults:\n  - override /logger: team\n"
    )
    clean = app.compose("+experiment=big")
    for path in (team, big):
        path.write_bytes(encode(path.read_text()))
    assert OmegaConf.to_yaml(app.compose("+experiment=big")) == OmegaConf.to_yaml(clean)
    assert (list(clean.logger), clean.telemetry.project) == (["otel"], "é")


def test_help_cfg_and_completion_show_our_options(app, monkeypatch):
    groups = next(line for line in app.run("--help").splitlines() if line.startswith("logger: "))
    assert {*BUILT_IN, "none", "quiet"} <= set(groups.removeprefix("logger: ").split(", "))
    shown = OmegaConf.create(app.run("logger=otel+rerun", "--cfg", "job"))
    assert (shown.logger.rerun.spawn, shown.telemetry.close_timeout) == (False, 10)
    app.write("logger/team", TEAM)
    for line, completion in [
        ("log", "logger="),
        ("logger=ten", "logger=tensorboard"),
        ("logger=tensorboard+re", "logger=tensorboard+rerun"),
        ("lr=1 +logger=otel+jsonl+te", "+logger=otel+jsonl+team"),
        ("logger=otel+rerun logger.otel.endp", "logger.otel.endpoint="),
    ]:
        monkeypatch.setenv("COMP_LINE", f"python train.py {line}")
        assert completion in app.run("-sc", "query=bash").split()
