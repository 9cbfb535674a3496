"""Programs that were written against a release keep working."""

import json
import pickle
import re
from pathlib import Path

import hydra.utils
import pytest

import burn_telemetry as bt
from tests.programs import python
from tests.released import program, surface

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())
SOURCE = Path(program.__file__).read_text()


@pytest.mark.slow
def test_a_program_that_uses_everything():
    python(program.__file__, "use_the_api", "use_hydra", "use_the_commands")


@pytest.mark.slow
def test_a_program_that_uses_the_adapters():
    program.use_the_adapters()


def test_the_program_names_all_that_is_released():
    words = set(re.findall(r"\w+", SOURCE))
    for path, parameters in RELEASED["callables"].items():
        assert path.rpartition(".")[2] in words
        # We make these, and users read them; the test of signatures holds their fields.
        if not re.search(r"\.records\.|RunInfo$|\.write$", path):
            assert {name for name, _, _ in parameters} - words == set(), path
    for command, flags in RELEASED["flags"].items():
        lines = re.findall(rf'"{command} .*"', SOURCE.replace("{ranking}", ranking_flags()))
        assert set(flags) - set(re.findall(r"-[\w-]+", " ".join(lines))) == set(), command


def ranking_flags():
    return re.search(r'ranking = "(.*)"', SOURCE)[1]


@pytest.mark.slow
def test_every_released_call_still_binds_with_the_same_defaults():
    present = surface.callables()
    for path, released in RELEASED["callables"].items():
        now = {name: (kind, default) for name, kind, default in present[path]}
        positional = [name for name, kind, _ in released if kind == "POSITIONAL_OR_KEYWORD"]
        assert list(now)[: len(positional)] == positional, path
        for name, kind, default in released:
            assert now[name][0] in (kind, "POSITIONAL_OR_KEYWORD"), (path, name)
            assert default in (None, now[name][1]), (path, name)
        added = now.keys() - {name for name, _, _ in released}
        if ".records." in path:  # they are tuples, which users may unpack
            assert not added, path
        required = [name for name in added if now[name][1] is None and "VAR_" not in now[name][0]]
        assert not (released and required), path


def test_every_released_flag_is_still_taken():
    present = surface.flags()
    for command, flags in RELEASED["flags"].items():
        assert set(flags) <= set(present[command])


@pytest.mark.parametrize(
    "path",
    [
        "_destination.Destination",
        "_destination.RunInfo",
        "_destinations.console.Console",
        "_destinations.jsonl.Jsonl",
        "_destinations.memory.Memory",
        "_destinations.mlflow.MLflow",
        "_destinations.otel.OTel",
        "_destinations.rerun.Rerun",
        "_destinations.tensorboard.TensorBoard",
        "_destinations.wandb.Wandb",
        "_errors.ConfigError",
        "_errors.DeliveryError",
        "_errors.TelemetryError",
        "_history.History",
        "_records.Level",
        "_run.run.Run",
        *(f"_values.{kind.__name__}" for kind in program.Own.kinds),
    ],
)
def test_a_class_is_found_where_saved_configs_and_pickles_name_it(path):
    module, _, name = f"burn_telemetry.{path}".rpartition(".")
    assert hydra.utils.get_class(f"{module}.{name}") is getattr(bt, name)
    assert pickle.loads(f"c{module}\n{name}\n.".encode()) is getattr(bt, name)
