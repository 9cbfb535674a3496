"""`burn-telemetry schema`, read by a real validator."""

import json
from dataclasses import dataclass
from typing import Literal

import jsonschema
import pytest
import yaml
from omegaconf import OmegaConf

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._destinations import BUILT_IN
from burn_telemetry._hydra import catalog
from tests.probes import ROOT


@pytest.fixture
def validator(capsys):
    def validator(*words):
        assert main(["schema", *words]) == 0
        schema = json.loads(capsys.readouterr().out)
        kind = jsonschema.validators.validator_for(schema)
        kind.check_schema(schema)
        return kind(schema)

    return validator


def test_every_yaml_file_of_ours_is_valid(validator):
    experiment, option = validator(), validator("--group", "logger")
    paths = [path for top in ("conf", "examples", "tests") for path in (ROOT / top).rglob("*.yaml")]
    assert len(paths) > 10
    for path in paths:
        is_option = path.parent.name in ("logger", "lab_presets")
        (option if is_option else experiment).validate(yaml.safe_load(path.read_text()))


def test_a_composed_config_and_every_spelling_is_valid(app, validator):
    experiment = validator()
    experiment.validate(OmegaConf.to_container(app.compose(f"logger={'+'.join(BUILT_IN)}")))
    text = """
        logger:
          jsonl: {level: EPOCH, include: val/*, path: "${hydra:runtime.output_dir}/a"}
          otel: {timeout: 1e1, level: 2, headers: {a: b}, endpoint: "???"}
          rerun: null
          wandb: {_target_: lightning.pytorch.loggers.WandbLogger, log_model: true}
          exp_name: mine
        telemetry: {strict: "${debug}", metrics: {val/acc: {goal: max, format: .1%}}}
    """
    experiment.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "logger: {jsonl: {level: bogus}}",
        "logger: {jsonl: {levl: fit}}",
        "logger: {otel: {timeout: soon}}",
        "logger: {mine: {_target_: burn_telemetry.Jsonl, ranks: one}}",
        "telemetry: {projct: a}",
        "telemetry: {resume: maybe}",
        "telemetry: {metrics: {loss: {goal: up}}}",
    ],
)
def test_a_mistake_is_found_in_both_kinds_of_file(validator, text):
    content, option = yaml.safe_load(text), validator("--group", "logger")
    assert not validator().is_valid(content)
    assert not option.is_valid(content)
    assert not option.is_valid(content.get("logger", content))


@dataclass(kw_only=True)
class Theirs(bt.Destination):
    size: int = 1
    mode: Literal["a", "b"] = "a"


def test_another_packages_destination_is_covered(validator, monkeypatch):
    from importlib.metadata import EntryPoint

    point = EntryPoint("theirs", f"{__name__}:Theirs", catalog.ENTRY_POINTS)
    monkeypatch.setattr(catalog, "_entry_points", lambda group: {"theirs": point})
    option = validator("--group", "logger")
    assert option.is_valid({"theirs": {"size": 2, "mode": "B", "level": "fit"}})
    assert not option.is_valid({"theirs": {"size": "large"}})
