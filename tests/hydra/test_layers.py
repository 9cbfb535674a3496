"""Files of defaults, shared presets, and what a run records of them."""

import codecs
import hashlib
import pickle
from pathlib import Path

import pytest
from hydra.core.global_hydra import GlobalHydra

import burn_telemetry as bt
from burn_telemetry._hydra import catalog, nodes, site
from burn_telemetry._read.state import read_state
from tests.programs import program

SITE = """
telemetry: {project: site, tags: [site], redact: [patient_id]}
logger:
  jsonl: {level: epoch, exclude: [a]}
  otel: {endpoint: "http://collector.invalid:4318"}
"""


@pytest.fixture
def defaults(monkeypatch):
    def defaults(*texts):
        names = [f"{number}.yaml" for number in range(len(texts))]
        for name, text in zip(names, texts, strict=True):
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setenv(site.VARIABLE, ":".join([*names, ""]))

    return defaults


@pytest.fixture
def install(monkeypatch):
    """Makes a package of presets, as pip leaves it."""

    def forget():
        for cached in (catalog._all_entry_points, catalog._entry_points, catalog._shared_presets):
            cached.cache_clear()

    def install(name, **presets):
        info = Path(f"site/{name}-2.0.dist-info")
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.0\n")
        (info / "entry_points.txt").write_text(f"[burn_telemetry.presets]\nlab = {name}\n")
        Path("site", name).mkdir()
        for option, text in presets.items():
            Path("site", name, f"{option}.yaml").write_text(text)
        monkeypatch.syspath_prepend(Path("site").absolute())
        forget()

    yield install
    forget()


def test_each_layer_wins_over_those_before_it(app, defaults):
    defaults(SITE, "telemetry: {project: me}\nlogger: {jsonl: {exclude: [b]}, wandb: }", "")
    app.write("config", "defaults: [_self_, logger: jsonl]\ntelemetry: {tags: [app]}")
    cfg = app.compose("logger.jsonl.ranks=all")
    assert (cfg.telemetry.project, cfg.telemetry.tags) == ("me", ["app"])
    expected = bt.Jsonl(level="epoch", exclude=["b"], ranks="all")
    assert nodes.destinations_of(cfg) == {"jsonl": expected}
    assert "endpoint: http://collector.invalid" in app.run("logger=otel", "--cfg", "job")


def test_defaults_reach_every_destination_of_a_kind(app, defaults):
    defaults(SITE)
    app.write("logger/two", "defaults: [jsonl@b, _self_]\nc: {_target_: burn_telemetry.Jsonl}")
    assert [node.level for node in app.compose("logger=two").logger.values()] == ["epoch"] * 2
    with bt.start({"logger": {"_target_": "burn_telemetry.Jsonl"}, "patient_id": 7}) as run:
        assert run.destinations["jsonl"].level == bt.Level.EPOCH
    assert bt.load(run.dir).config["patient_id"] == "***"


@pytest.mark.parametrize(
    "typed", ["logger=jsonl", "telemetry.redact=[]", "~telemetry.redact", "telemetry=null"]
)
def test_no_override_removes_a_rule(app, defaults, typed):
    defaults(SITE)
    app.run(typed, "+patient_id=P-123456", "hydra.job.chdir=true")
    assert bt.load(app.runs[0].dir).config["patient_id"] == "***"


def test_rules_add_up(app, defaults):
    defaults(SITE, "telemetry: {redact: me}")
    app.write("logger/team", "# @package _global_\ntelemetry: {redact: [team]}")
    app.write("config", "defaults: [_self_, logger: team]\ntelemetry: {redact: [app]}")
    rules = app.compose("telemetry.redact=[typed]").telemetry.redact
    assert rules == ["patient_id", "me", "app", "team", "typed"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("telemetry: {projct: a}", "Did you mean 'project'"),
        ("telemetry: {strict: maybe}", "telemetry.strict"),
        ("logger: {otle: {timeout: 1}}", "Did you mean 'otel'"),
        ("logger: {wandb: {level: step}}", "logger.wandb.level: unknown level"),
        ("logger: otel", "chooses nothing"),
        ("redact: [a]", "not 'redact'"),
        ("telemetry:\n  project: [s3cret", "is not YAML"),
        ("- a", "must be a mapping"),
        (b"telemetry: {project: \xe9}", "0.yaml"),
        (None, "No such file"),
    ],
)
def test_a_wrong_file_stops_the_app_by_name(app, defaults, text, message):
    defaults(text or "")
    if text is None:
        Path("0.yaml").unlink()
    printed = app.run("-m", "seed=0,1", code=1)
    assert message in printed
    assert "0.yaml" in printed
    assert not app.configs
    assert "Traceback" not in printed
    assert "s3cret" not in printed


def test_a_file_as_windows_saves_it(defaults):
    text = SITE.replace("\n", "\r\n")
    defaults(SITE)
    clean = site.defaults()[:2]
    for data in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        defaults(data)
        assert site.defaults()[:2] == clean


def test_a_worker_gets_the_defaults_without_the_variable(app, defaults, monkeypatch):
    defaults(SITE)
    sent = []
    app.run(task=lambda cfg: sent.append(pickle.dumps(GlobalHydra.instance().config_loader())))
    monkeypatch.delenv(site.VARIABLE)
    monkeypatch.setattr(site, "_from_launcher", None)
    monkeypatch.setattr("burn_telemetry._hydra.patches.is_local", lambda process: False)
    pickle.loads(sent[0])
    assert app.compose().telemetry.project == "site"


def test_a_package_of_yaml_adds_presets(app, install):
    team = "# @package _global_\ndefaults: [quiet, _self_]\ntelemetry: {project: lab}"
    install("lab", team=team, big="defaults: [team, jsonl, _self_]\njsonl: {level: fit}")
    cfg = app.compose("logger=Big+memory")
    assert set(cfg) == {"telemetry", "logger", "lr", "seed"}
    assert {key: node.level for key, node in cfg.logger.items()} == {
        "console": "epoch",
        "jsonl": "fit",
        "memory": "batch",
    }
    app.write("config", "defaults: [_self_, logger: team]\ntelemetry: {project: mine}")
    assert (cfg.telemetry.project, app.compose().telemetry.project) == ("lab", "mine")


def test_a_preset_in_two_packages_or_with_our_name(app, install, caplog):
    install("one", team="{}", quiet="{}")
    install("two", team="{}")
    assert "could be" in app.run("logger=team", code=1)
    assert "is hidden by our own logger=quiet" in caplog.text


@pytest.mark.parametrize("base", ["quiet", "base"])
def test_a_global_option_extends_one_that_is_not(app, base):
    app.write("logger/base", "defaults: [console, _self_]\nconsole: {level: epoch}")
    app.write("logger/team", f"# @package _global_\ndefaults: [{base}, _self_]\nlr: 1")
    cfg = app.compose("logger=team")
    assert cfg.logger.console.level == "epoch"
    assert "console" not in cfg


@pytest.mark.parametrize(
    ("choice", "levels"),
    [("jsonl", {"jsonl": 3}), ("quiet+memory", {"console": 2, "memory": 3})],
)
@pytest.mark.parametrize("more", ["", "logger: ${train.logger}"])
def test_a_logger_in_another_package_is_opened_once(app, choice, levels, more):
    if more and "+" in choice:
        more = ""
    app.write("config", f"defaults: [_self_, logger@train.logger: {choice}]\n{more}")
    app.run()
    assert {key: made.level for key, made in app.runs[0].destinations.items()} == levels


def test_a_run_records_its_choices_and_its_files(app, defaults, install):
    defaults(SITE)
    install("lab", team="defaults: [memory]")
    app.write("model/cnn", "depth: 2")
    app.write("config", "defaults: [_self_, model: cnn, logger: none]\nseed: 0")
    file = app.write("experiment/a", "# @package _global_\ndefaults:\n  - override /logger: team")
    for words in (["init"], ["add", "conf"], ["commit", "--no-verify", "-m", "a"]):
        program("git", "-c", "user.name=a", "-c", "user.email=", "-c", "commit.gpgsign=0", *words)
    app.launch("+experiment=a", "logger=team,none")
    info, other = (read_state(run.dir).info for run in app.runs)
    assert info.choices == {"model": "cnn", "logger": "team", "experiment": "a"}
    assert other.choices["logger"] == "none"
    files = {file["name"]: file for file in info.logging["files"]}
    assert set(files) == {site.VARIABLE, "config", "experiment/a", "logger/team", "logger/memory"}
    assert files["experiment/a"] == {
        "name": "experiment/a",
        "path": str(file),
        "digest": hashlib.sha256(file.read_bytes()).hexdigest(),
        "commit": program("git", "rev-parse", "HEAD").strip(),
        "dirty": False,
    }
    assert (files["logger/team"]["package"], files["logger/team"]["version"]) == ("lab", "2.0")


def test_choices_are_recorded_under_compose_and_for_a_list(app):
    with bt.start(app.compose("logger=[memory,jsonl]")) as run:
        assert read_state(run.dir).info.choices == {"logger": "memory+jsonl"}
