"""Hydra's launchers and sweepers, each set up to stay on this machine."""

import contextlib
import os
import tempfile
from pathlib import Path

from tests.probes import wait_for
from tests.reliability.processes import APP, start
from tests.reliability.slurm import cluster

OVERRIDES = {
    "basic": [],
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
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
    env = env or {}
    command = (app, "-m", *OVERRIDES[launcher], *swept, *overrides)
    if launcher == "ray":
        with _on_ray(command, cwd, env) as process:
            yield process
    elif launcher == "submitit_slurm":
        with cluster() as slurm, start(*command, env=slurm.env | env, cwd=cwd) as process:
            yield process
    else:
        with start(*command, env=env, cwd=cwd) as process:
            yield process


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
