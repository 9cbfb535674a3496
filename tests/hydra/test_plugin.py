"""What merely installing or importing the package does, and other packages' destinations."""

import json
from pathlib import Path

import pytest

from tests.probes import ROOT
from tests.programs import python

pytestmark = pytest.mark.slow

HEAVY = {"torch", "wandb", "rerun", "opentelemetry", "tensorboard", "mlflow", "rich", "numpy"}


def test_an_app_that_does_not_import_us_is_untouched(app):
    app.write("config", "logger: plain\nseed: 0")
    script = Path(app.script("print(dict(cfg), [m for m in sys.modules if m.startswith('burn_')])"))
    script.write_text(script.read_text().replace("import burn_telemetry as bt\n", ""))
    printed = python(script, "-m", "logger=mine", "seed=1", "hydra.sweep.dir=out")
    ours = [line for line in printed.splitlines() if "[HYDRA]" not in line]
    assert ours == ["{'logger': 'mine', 'seed': 1} []"]
    assert {path.name for path in Path("out").iterdir()} == {"0", "multirun.yaml"}


def test_the_manual_quotes_the_error_of_an_import_inside_main(app):
    app.write("config", "defaults: [_self_, logger: console]")
    script = Path(app.script("import burn_telemetry"))
    script.write_text(script.read_text().replace("import burn_telemetry as bt\n", ""))
    error = "Could not find 'logger/console'"
    assert error in python(script, code=1)
    assert f"`{error}` means" in (ROOT / "docs/configs.md").read_text()


def test_composing_imports_no_sdk(app):
    script = Path(app.script("pass"))
    report = (
        "\n    import atexit; atexit.register(lambda: print('LOADED', *sys.modules))\n    main()"
    )
    script.write_text(script.read_text().replace("\n    main()", report))
    printed = python(script, "logger=console+tensorboard+otel+rerun+wandb+mlflow", "--cfg", "job")
    assert "_target_: burn_telemetry.Wandb" in printed
    assert HEAVY & set(printed.partition("LOADED")[2].split()) == set()


PACKAGE = """
import json
from dataclasses import dataclass
from pathlib import Path
import burn_telemetry as bt

@dataclass(kw_only=True)
class Mine(bt.Destination):
    size: int = 1
    file: Path = Path("mine.json")
    def write(self, records):
        self.last = getattr(records[-1], "values", None)
    def close(self, status):
        Path(self.file).write_text(json.dumps([self.size, self.last, status]))
"""


@pytest.fixture
def package():
    """A package as pip leaves it, and the environment in which it is installed."""
    info = Path("site/mine-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    points = "mine = mine_package:Mine\nbroken = no_such_module:Thing\notel = mine_package:Mine"
    (info / "entry_points.txt").write_text(f"[burn_telemetry.destinations]\n{points}\n")
    Path("site/mine_package.py").write_text(PACKAGE)
    return {"PYTHONPATH": str(Path("site").absolute())}


def test_another_package_adds_a_joinable_typed_option(app, package):
    script = app.script('bt.start(cfg).log({"loss": 0.5})')
    python(script, "logger=Mine+jsonl", "logger.mine.size=3", "hydra.run.dir=out", env=package)
    assert json.loads(Path("mine.json").read_text()) == [3, [0.5], "finished"]
    assert Path("out/metrics.jsonl").exists()
    assert "logger.mine.size" in python(
        script, "logger=mine", "logger.mine.size=x", env=package, code=1
    )


def test_a_broken_or_clashing_entry_point_harms_only_those_who_choose_it(app, package):
    script = app.script("pass")
    printed = python(script, "logger=otel", "--help", env=package)
    assert "broken, console" in printed
    assert "_target_: burn_telemetry.OTel" in printed
    printed = python(script, "logger=broken", env=package, code=1)
    assert "No module named 'no_such_module'" in printed
    assert "Traceback" not in printed
