"""Secrets from every source, through a real sweep that crashes, to every file and destination."""

from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.readers import jsonl, mlflow, rerun, tensorboard, wandb
from tests.reliability.processes import finish, script

pytestmark = pytest.mark.slow

#: Every secret has this in it.
MARK = "s3cr3t"
VARIABLES = {
    "DB_PASSWORD": f"{MARK}-variable",
    "LAB_PIN": f"{MARK}-glob",
    "OTLP_TOKEN": f"{MARK}-header",
    "OTEL_EXPORTER_OTLP_HEADERS": f"x-team={MARK}-standard",
    "WANDB_API_KEY": MARK + "0" * 34,
}
CONFIG = f"""
defaults: [_self_, logger: none]
api_key: {MARK}-config
login: ${{oc.env:DB_PASSWORD}}
pin: ${{oc.env:LAB_PIN}}
url: postgres://me:{MARK}-url@127.0.0.1/data
max_tokens: 128
tokenizer: wordpiece
telemetry: {{redact: [LAB_*], close_timeout: 120}}
hydra: {{sweep: {{dir: out, subdir: "${{run_name:}}"}}}}
"""
PROGRAM = f"""
    import hydra
    @hydra.main(version_base=None, config_path=".", config_name="config")
    def main(cfg):
        run = bt.start(cfg)
        told = " ".join([cfg.api_key, cfg.login, cfg.pin, cfg.url, cfg.db.password])
        run.log({{"loss": 1.0, "note": told, "rows": bt.Table([[told]], ["said"])}})
        run.log_params({{"hf_token": "{MARK}-param", "told": told}})
        raise OSError(f"cannot log in with {{told}}")
    main()
"""


@pytest.mark.timeout(600)
def test_no_secret_is_in_a_file_of_ours_or_a_destination(receiver, tmp_path_factory):
    store = mlflow.store(tmp_path_factory)
    Path("config.yaml").write_text(CONFIG)
    overrides = [
        "logger=console+jsonl+tensorboard+otel+rerun+wandb+mlflow",
        f"logger.otel.endpoint={receiver.http_endpoint}",
        "+logger.otel.headers.authorization=Bearer ${oc.env:OTLP_TOKEN}",
        f"logger.mlflow.tracking_uri='{store}'",
        f"+db.password=choice({MARK}-typed)",
        "+seed=choice(1)",
    ]
    printed = finish(script(PROGRAM), "-m", *overrides, env=VARIABLES, code=1).printed
    assert printed.count("looks like a secret") == 1
    (run,) = bt.load_sweep("out").runs
    assert (run.name, run.status) == ("seed=1", "failed")
    assert "cannot log in with *** *** ***" in run.error
    assert (run.config["max_tokens"], run.config["tokenizer"]) == (128, "wordpiece")
    for command in ("report out -o out/report.html", "export out -o out/points.csv"):
        finish("-m", "burn_telemetry", *command.split())

    files = [path for path in Path("out").rglob("*") if path.is_file()]
    holders = [path for path in files if MARK.encode() in path.read_bytes() + bytes(path)]
    assert holders, "Hydra stores the config and the overrides as they were given"
    hydras = [p for p in holders if p.parent.name == ".hydra" or p == Path("out/multirun.yaml")]
    assert holders == hydras

    # Some of those files are compressed, so each backend's reader is asked too.
    in_mlflow = mlflow.find(store, run.id)
    contents = {
        "jsonl": jsonl.read(run.dir),
        "tensorboard": tensorboard.read(run.dir),
        "otel": receiver.received(run.id),
        "rerun": rerun.rows(run.dir / "rerun.rrd"),
        "wandb": wandb.load(*wandb.logs(run.dir)),
        "mlflow": (in_mlflow.to_dictionary(), mlflow.files(store, in_mlflow)),
    }
    for key, content in contents.items():
        shown = repr(content)
        assert ("wordpiece" in shown, "***" in shown, MARK in shown) == (True, True, False), key
