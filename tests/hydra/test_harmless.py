"""The app's config stays the app's: its keys, its random numbers and what it saves."""

import dataclasses
import itertools
import pickle
import random
import uuid
from pathlib import Path
from typing import Any

import cloudpickle
import dill
import numpy as np
import pytest
from omegaconf import MISSING, OmegaConf

import burn_telemetry as bt
from tests.hydra.conftest import VERSION
from tests.programs import python


@pytest.fixture
def register():
    names = []

    def register(name, function, **options):
        add = OmegaConf.register_new_resolver if VERSION else OmegaConf.register_resolver
        add(name, function, replace=True, **options)
        names.append(name)

    yield register
    for name in names:
        OmegaConf.clear_resolver(name)


@pytest.mark.parametrize("mode", [[], ["-m"]], ids=["run", "sweep"])
def test_an_app_that_only_imports_us_keeps_its_config_and_its_folder(app, register, mode):
    register("count", itertools.count().__next__)
    app.write("logger/comet", "comet: {_target_: no_comet.Logger}\nnumber: ${count:}")
    app.write("config", "defaults: [_self_, logger: comet]\nseed: 0")
    seen = []
    where = ["hydra.run.dir=out/0", "hydra.sweep.dir=out"]
    printed = app.run(*mode, *where, task=lambda cfg: seen.append((list(cfg), cfg.logger.number)))
    assert seen == [(["seed", "logger"], 0)]
    assert "burn-telemetry" not in printed
    assert not list(Path("out").glob("*burn-telemetry*"))


def test_an_app_with_its_own_loggers_gets_the_node_when_it_uses_it(app):
    app.write("logger/csv", "csv: {_target_: tests.hydra.own.Foreign}")
    app.run("logger=csv")
    app.run("logger=csv", "+tag=${telemetry.name}", task=app.configs.append)
    assert app.configs[0].telemetry.name == app.names[0]
    assert app.configs[1].tag == app.configs[1].telemetry.name


def test_the_apps_own_keys_stand_beside_ours(app):
    config = """
        defaults: [_self_, logger@logger: jsonl]
        logger: {exp_name: x, mode: online}
        telemetry: {enabled: true, project_id: 7, project: p}
    """
    app.write("config", config)
    app.run("telemetry.enabled=false", "logger.jsonl.level=fit")
    cfg, run = app.configs[0], app.runs[0]
    assert (cfg.logger.exp_name, cfg.telemetry.enabled, cfg.telemetry.project_id) == ("x", False, 7)
    assert run.destinations == {"jsonl": bt.Jsonl(level="fit")}


def test_own_telemetry_keys_are_not_typed_as_ours(app):
    app.write("logger/csv", "csv: {}")
    app.write("config", "defaults: [_self_, logger: csv]\ntelemetry: {metrics: true, port: 1}")
    app.run("telemetry.metrics=false", task=app.configs.append)
    assert app.configs[0].telemetry == {"metrics": False, "port": 1}


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("library", [random, np.random], ids=["python", "numpy"])
def test_reading_the_config_draws_no_random_number(app, register, library, cached):
    register("uniform", lambda low, high: library.uniform(low, high), use_cache=cached)
    app.write(
        "config", "defaults: [_self_, logger: memory]\nlr: ${uniform:0,1}\nsame: [1, '${lr}']"
    )
    library.seed(0)
    expected, drawn = [library.uniform(0, 1), library.random()], []

    def task(cfg):
        library.seed(0)
        app.runs.append(bt.start(cfg))
        app.runs[0].log_params(cfg)
        drawn.extend([cfg.lr, library.random()])

    app.run(task=task)
    assert drawn == expected
    stored = bt.load(app.runs[0].dir).config
    assert (stored["lr"], stored["same"]) == ("${uniform:0,1}", [1, "${lr}"])
    assert bt.load(app.runs[0].dir).params["lr"] == "${uniform:0,1}"


@pytest.mark.slow
def test_nor_one_of_torch(register):
    torch = pytest.importorskip("torch")
    register("noise", lambda: torch.rand(()).item())
    state = torch.get_rng_state()
    bt.start({"noise": "${noise:}"}).close()
    assert torch.get_rng_state().equal(state)


def test_only_a_value_that_the_app_gets_is_stored(register):
    register("fresh", lambda: uuid.uuid4().hex)
    register("kept", lambda: uuid.uuid4().hex, use_cache=True)
    register("twice", lambda number: 2 * number)
    cfg = OmegaConf.create({"fresh": "${fresh:}", "kept": "${kept:}", "four": "${twice:2}"})
    with bt.start(cfg) as run:
        assert bt.load(run.dir).config == {"fresh": "${fresh:}", "kept": cfg.kept, "four": 4}


@pytest.mark.slow
def test_what_is_saved_resolves_where_we_are_not_installed(app):
    def task(cfg):
        app.train(cfg)
        for module in (pickle, cloudpickle, dill):
            Path(f"{module.__name__}.pkl").write_bytes(module.dumps({"cfg": cfg}))

    names = [
        "+tag=a-${run_name:}",
        "+inner='${oc.select:none,${run_name:}}'",
        "logger=memory+jsonl",
    ]
    app.launch("seed=0,1", "lr=1,2", *names, task=task)
    Path("load.py").write_text(
        "import pathlib, pickle, sys\nsys.modules['burn_telemetry'] = None\n"
        "from omegaconf import OmegaConf\n"
        "found = [pickle.loads(p.read_bytes())['cfg'] for p in pathlib.Path().glob('*.pkl')]\n"
        "for cfg in [*found, OmegaConf.load('out/3/.hydra/config.yaml')]:\n"
        "    OmegaConf.resolve(cfg)\n    print(cfg.telemetry.name, cfg.tag, cfg.inner)\n"
    )
    assert python("load.py").splitlines() == ["seed=1,lr=2 a-seed=1,lr=2 seed=1,lr=2"] * 4
    assert OmegaConf.load("out/multirun.yaml").telemetry.name is None


def test_a_composed_config_holds_the_name_once_it_is_started(app):
    with bt.start(cfg := app.compose()) as run:
        assert OmegaConf.to_container(cfg)["telemetry"]["name"] == run.name


@dataclasses.dataclass
class Schema:
    lr: float = 0.1
    seed: int = 0


@dataclasses.dataclass
class Whole:
    lr: float = 0.1
    logger: Any = MISSING
    telemetry: Any = MISSING


@pytest.mark.parametrize(
    ("schema", "convert"),
    [
        (Schema, OmegaConf.to_object),
        (Schema, lambda cfg: dataclasses.replace(OmegaConf.to_object(cfg))),
        (Whole, OmegaConf.to_object),
        (Whole, lambda cfg: OmegaConf.merge(OmegaConf.structured(Whole), cfg)),
        (Whole, lambda cfg: Whole(**cfg)),
    ],
)
def test_a_dataclass_config_opens_what_was_chosen(app, store, schema, convert):
    store.store("schema", schema)
    app.write("config", "defaults: [schema, logger: team, _self_]")
    app.write("logger/team", "# @package _global_\ndefaults: [memory]\ntelemetry: {project: p}")
    app.run(task=lambda cfg: app.runs.append(bt.start(convert(cfg))))
    assert list(app.runs[0].destinations) == ["memory"]
    assert bt.load(app.runs[0].dir).config["telemetry"]["project"] == "p"


def test_a_frozen_config_gets_its_name_too(app, store):
    fields = [("logger", Any, MISSING), ("telemetry", Any, MISSING)]
    store.store("schema", dataclasses.make_dataclass("Frozen", fields, frozen=True))
    app.write("config", "defaults: [schema, logger: memory, _self_]")
    app.run()
    assert OmegaConf.to_container(app.configs[0])["telemetry"]["name"] == app.names[0]


def test_a_part_of_the_config_is_pointed_out_and_keeps_the_rules(app):
    def task(cfg):
        app.runs.append(bt.start({"pin": "1234"}))

    assert "logger=memory is not opened" in app.run("telemetry.redact=pin", task=task)
    assert bt.load(app.runs[0].dir).config == {"pin": "***"}
