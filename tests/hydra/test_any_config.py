"""Choosing a logger changes nothing else in a config, and works in whatever becomes of it."""

import argparse
import dataclasses
import fractions
import shutil
import sys
import types
from collections.abc import Callable

import pytest
import yaml
from hydra.errors import HydraException
from hydra.utils import instantiate
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import burn_telemetry as bt

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(_self_|whitelist)")

VALUES = st.dictionaries(
    st.sampled_from(["lr", "depth", "name"]), st.integers(0, 9) | st.none(), min_size=1
)
PACKAGES = st.sampled_from([None, None, "_global_", "net", "a.b"])
ENTRIES = ["_self_", "/base@_here_", {"/model": "small"}, {"optional /data": "none"}]
ENTRIES += [{"/model@teacher": "big"}, {"/extra": ["small", "big"]}, {"/experiment": None}]
OVERRIDING = [{"override /hydra/launcher": "basic"}, {"override /hydra/job_logging": "stdout"}]
CHOICES = ["logger=jsonl", "+logger=jsonl", "logger=memory+jsonl", "logger=[jsonl]", "logger=local"]
OTHERS = [[], [], ["++lr=11"], ["+experiment=long"], ["experiment=long"], ["model=big"], ["~model"]]


@st.composite
def trees(draw):
    """The files of an app, each as its package and content, and the name of the primary one."""
    names = [f"{group}/{size}" for group in ("model", "extra") for size in ("small", "big")]
    files = {name: (draw(PACKAGES), draw(VALUES)) for name in ("base", "experiment/long", *names)}
    defaults = draw(st.just([]) | st.lists(st.sampled_from(ENTRIES), unique_by=str))
    defaults = defaults + draw(st.lists(st.sampled_from(OVERRIDING), unique_by=str))
    content = draw(VALUES) | ({"defaults": defaults} if defaults or draw(st.booleans()) else {})
    primary = draw(st.sampled_from(["config", "config", "tasks/train"]))
    return files | {primary: (draw(PACKAGES), content)}, primary


def own_keys(config):
    data = OmegaConf.to_container(config)
    return {key: value for key, value in data.items() if key not in ("logger", "telemetry")}


# Without shrinking, which would take minutes of composing.
@settings(max_examples=40, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(tree=trees(), choice=st.sampled_from(CHOICES), others=st.sampled_from(OTHERS))
def test_the_apps_own_keys_are_the_same_with_and_without_us(app, tree, choice, others):
    files, primary = tree
    shutil.rmtree(app.conf)
    for name, (package, content) in files.items():
        app.write(name, (f"# @package {package}\n" if package else "") + yaml.safe_dump(content))
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, "burn_telemetry")  # the plugin then leaves Hydra alone
        try:
            alone = app.compose(*others, name=primary)
        except HydraException:
            alone = None
    assume(alone is not None)
    with_us = app.compose(choice, *others, name=primary)
    assert own_keys(with_us) == OmegaConf.to_container(alone)
    assert with_us.logger.jsonl._target_ == "burn_telemetry.Jsonl"


@pytest.mark.parametrize("mode", [[], ["-m"]], ids=["run", "sweep"])
def test_a_defaults_list_of_only_overrides_keeps_the_config(app, mode):
    text = "defaults: [override hydra/launcher: basic]\nlr: 0.3\nhydra: {job: {name: mine}}"
    app.write("config", text)
    app.run(*mode, "logger=memory", "telemetry.name=${hydra:job.name}")
    assert (bt.load(app.runs[0].dir).config["lr"], app.names) == (0.3, ["mine"])


def test_a_logger_that_is_an_object_of_the_apps_keeps_its_arguments(app):
    app.write("config", "logger: {_target_: fractions.Fraction, numerator: 3}")
    app.run("logger=memory+jsonl", "logger.jsonl.level=epoch")
    assert instantiate(app.configs[0].logger) == 3
    assert app.runs[0].destinations == {"memory": bt.Memory(), "jsonl": bt.Jsonl(level="epoch")}


@dataclasses.dataclass
class Settings:
    size: Callable[[], int]  # no type that OmegaConf knows
    logger: dict


def as_namespace(data, kind):
    if not isinstance(data, dict) or not data:
        return data
    return kind(**{key: as_namespace(value, kind) for key, value in data.items()})


def as_data(cfg):
    return OmegaConf.to_container(cfg, resolve=True)


CONVERSIONS = {
    "instantiated": instantiate,
    "instantiated to dicts": lambda cfg: instantiate(cfg, _convert_="all"),
    "instantiated to objects": lambda cfg: instantiate(cfg, _convert_="object"),
    "only the logger": lambda cfg: {**cfg, "logger": instantiate(cfg.logger)},
    "resolved": as_data,
    "unresolved": OmegaConf.to_container,
    "through YAML": lambda cfg: OmegaConf.create(OmegaConf.to_yaml(cfg)),
    "argparse": lambda cfg: as_namespace(as_data(cfg), argparse.Namespace),
    "namespace": lambda cfg: as_namespace(as_data(cfg), types.SimpleNamespace),
    "dataclass": lambda cfg: Settings(int, instantiate(cfg.logger, _convert_="all")),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_the_logger_opens_from_a_converted_config(app, convert):
    app.write("config", "size: {_target_: fractions.Fraction, numerator: 3}")
    chosen = ["logger=memory+jsonl", "logger.jsonl.level=epoch", "telemetry.name=mine"]
    printed = app.run(*chosen, task=lambda cfg: app.runs.append(bt.start(convert(cfg))))
    (run,) = app.runs
    assert run.destinations["jsonl"] == bt.Jsonl(level="epoch")
    assert run.destinations["memory"].history.name == "mine"
    assert (run.dir / "metrics.jsonl").exists()
    assert "burn-telemetry" not in printed


def test_a_destination_that_is_given_is_the_one_that_is_opened():
    memory = bt.Memory()
    with bt.start({"logger": [memory], "size": fractions.Fraction(1, 2)}) as run:
        run.log({"loss": 1.0})
    assert memory.history.last == {"loss": 1.0}
    assert bt.load(run.dir).config["size"] == "1/2"
