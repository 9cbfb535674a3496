"""Hydra's launchers and sweepers, each set up to stay on this machine."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import hydra
import pytest

from tests.probes import wait_for
from tests.reliability.processes import APP, Process, free_ports, start
from tests.reliability.slurm import cluster

OVERRIDES = {
    "basic": [],
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    "multiprocessing": [
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "hydra.launcher.backend=multiprocessing",
    ],
    "submitit_local": ["hydra/launcher=submitit_local"],
    "submitit_slurm": ["hydra/launcher=submitit_slurm"],
    "ray": [
        "hydra/launcher=ray",
        "hydra.launcher.ray.init.address=local",
        "+hydra.launcher.ray.init.num_cpus=2",
        "+hydra.launcher.ray.init.num_gpus=0",
        "+hydra.launcher.ray.init.include_dashboard=false",
        "+hydra.launcher.ray.remote.max_retries=0",
    ],
    "rq": ["hydra/launcher=rq", "hydra.launcher.wait_polling=0.1"],
    "optuna": [
        "hydra/sweeper=optuna",
        "hydra/sweeper/sampler=random",
        "hydra.sweeper.sampler.seed=0",
    ],
}
RAY_IS_UP = "Started a local Ray instance"


@contextlib.contextmanager
def sweep(launcher, jobs, *overrides, cwd=None, app=APP, key="lr", env=None):
    """Starts a multirun of the app over `key`, and yields the process that launches it."""
    swept = [f"{key}=range({jobs})"]
    if launcher == "optuna":
        swept = ["lr=interval(0,1)", *(f"hydra.sweeper.n_{n}={jobs}" for n in ("trials", "jobs"))]
    with launch(launcher, app, *swept, *overrides, cwd=cwd, env=env) as process:
        yield process


@contextlib.contextmanager
def launch(launcher, app, *overrides, cwd=None, env=None):
    env, command = env or {}, (app, "-m", *OVERRIDES[launcher], *overrides)
    if launcher in ("ray", "rq"):
        with (_on_ray if launcher == "ray" else _on_rq)(command, cwd, env) as process:
            yield process
    elif launcher == "submitit_slurm":
        with cluster() as slurm, start(*command, env=slurm.env | env, cwd=cwd) as process:
            yield process
    else:
        with start(*command, env=env, cwd=cwd) as process:
            yield process


@contextlib.contextmanager
def _on_rq(command, cwd, env):
    """With a Redis server and a worker of its own."""
    pytest.importorskip("hydra_plugins.hydra_rq_launcher")
    server = shutil.which("redis-server") or pytest.skip("redis-server is not installed")
    (port,) = free_ports(1)
    env = env | {"REDIS_HOST": "127.0.0.1", "REDIS_PORT": str(port)}
    serializer = "hydra_plugins.hydra_rq_launcher.serializer.CloudpickleSerializer"
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        if hydra.__version__.startswith("1.3"):  # its launcher has no serializer of its own
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, env.get("PYTHONPATH")]))
            Path(folder, "serializing.py").write_text("import cloudpickle\n")
            serializer = "serializing.cloudpickle"
        words = (server, "--bind", "127.0.0.1", "--port", port, "--save", "")
        stack.enter_context(Process(words, {}, folder)).until_printed("Ready to accept")
        worker = ("-c", "from rq.cli import main; main()", "worker", "--serializer", serializer)
        stack.enter_context(start(*worker, "--url", f"redis://127.0.0.1:{port}", env=env, cwd=cwd))
        yield stack.enter_context(start(*command, env=env, cwd=cwd))


@contextlib.contextmanager
def _on_ray(command, cwd, env):
    """Ray gives its own agent 15 s to start, whatever the load, so it may need another try."""
    for _ in range(3):
        with (
            tempfile.TemporaryDirectory() as home,
            start(*command, env=_ray_variables(home, env), cwd=cwd) as process,
        ):
            wait_for(lambda: RAY_IS_UP in process.output() or not process.running(), 240)
            if RAY_IS_UP in process.output():
                yield process
                return
    raise AssertionError(f"Ray did not start:\n{process.printed}")


def _ray_variables(home, env):
    # Without this file Ray asks the clouds' metadata addresses where it is, usage stats or not.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Without the dashboard's dependencies, Ray's agents start with far less work.
    Path(home, "aiohttp_cors.py").write_text("raise ModuleNotFoundError\n")
    return {
        **env,
        "PYTHONPATH": os.pathsep.join(filter(None, [home, env.get("PYTHONPATH")])),
        "HOME": home,
        "RAY_TMPDIR": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this keeps Ray on loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_memory_monitor_refresh_ms": "0",
        "RAY_worker_register_timeout_seconds": "200",
    }
