import gc
import os
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever of our modules are loaded, so that a seed's
# examples would depend on the tests that ran before. It has no setting to turn that off.
pytest.MonkeyPatch().setattr(
    "hypothesis.internal.conjecture.providers.is_local_module_file", lambda path: False
)

# No test may reach a real service or join the job that runs the tests.
for name in list(os.environ):
    if name.startswith(
        ("OTEL_", "WANDB_", "MLFLOW_", "SLURM_", "TORCHELASTIC_", "BURN_TELEMETRY_")
    ):
        del os.environ[name]
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    OMP_NUM_THREADS="1",
)


# A shell starts a background job with SIGINT ignored, and the tests' children would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

_FILES_AT_START = pytest.StashKey()
_CACHES = ("__pycache__/", ".pytest_cache/", ".hypothesis/", ".venv/")


def _checkout(root):
    """What git sees in the checkout besides the committed files, ignored ones included."""
    command = ["git", "--no-optional-locks", "status", "--porcelain", "--ignored=matching", "-uall"]
    lines = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.splitlines()
    return {line for line in lines if not line.endswith(_CACHES)}


def pytest_sessionstart(session):
    # Only for the whole suite: during a partial run, its author is often editing files.
    whole = session.config.args_source is pytest.Config.ArgsSource.TESTPATHS
    if whole and not hasattr(session.config, "workerinput"):
        session.stash[_FILES_AT_START] = _checkout(session.config.rootpath)


def pytest_collection_finish():
    gc.freeze()  # or every full collection goes through torch, Lightning and the SDKs again


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session):
    yield  # past the summary, as a log's end is all that some people get to see
    before = session.stash.get(_FILES_AT_START, None)
    if before is not None and (left := _checkout(session.config.rootpath) - before):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        reporter.write_line(f"The tests left files in the checkout: {sorted(left)}", red=True)


@pytest.fixture(autouse=True, scope="session")
def _outside_the_checkout(tmp_path_factory):
    """Shared fixtures run before a test has its folder, and MLflow remembers the first it saw."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BURN_TELEMETRY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.chdir(tmp_path_factory.mktemp("between-tests"))
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
