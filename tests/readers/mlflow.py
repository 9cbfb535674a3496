"""Reads a run back through MLflow's own client."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageSequence
from mlflow import MlflowClient

import burn_telemetry as bt
from burn_telemetry.testing import Readback


def store(tmp_path_factory):
    """One SQLite store for all tests of a process, as making one takes seconds."""
    return f"sqlite:///{tmp_path_factory.getbasetemp() / 'mlflow.db'}"


class Server(contextlib.AbstractContextManager):
    """MLflow's own tracking server, in a process on loopback, with its store in `folder`."""

    def __init__(self, folder):
        self._faults = folder / "faults.json"
        self._faults.write_text("{}")
        program = Path(__file__).with_name("mlflow_server.py")
        with open(folder / "server.log", "w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-I", program],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.url = self._process.stdout.readline().strip()
        assert self.url, (folder / "server.log").read_text()

    @contextlib.contextmanager
    def failing(self, faults):
        """A request whose path or body has one of the words in `faults` gets that HTTP status.

        With "mute" it gets no answer while this lasts, and with "slow" its body is read slowly.
        """
        self._set(faults)
        try:
            yield
        finally:
            self._set({})

    def _set(self, faults):
        (draft := self._faults.with_suffix(".new")).write_text(json.dumps(faults))
        draft.replace(self._faults)

    def __exit__(self, *error):
        self._process.communicate()  # it ends when its input does


def find(uri, run_id, rank=0):
    client = MlflowClient(uri)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    (run,) = client.search_runs(experiments, f"tags.burn_telemetry = '{run_id}.r{rank}'")
    return run


def files(uri, run):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(MlflowClient(uri).download_artifacts(run.info.run_id, "", folder))
        found = sorted(path for path in root.rglob("*") if path.is_file())
        return {path.relative_to(root).as_posix(): path.read_bytes() for path in found}


def read(uri, run_id, rank=0):
    client, run = MlflowClient(uri), find(uri, run_id, rank)
    held = Readback(
        name=run.info.run_name, status=run.data.tags.get("status"), config=run.data.params
    )
    for key in run.data.metrics:
        history = client.get_metric_history(run.info.run_id, key)
        held.points[key] = [(point.step, point.value) for point in history]
    for path, data in files(uri, run).items():
        if path.startswith("media/") and ".row" not in path:
            name, _, file = path.removeprefix("media/").rpartition("/")
            step = int(file.rpartition("-")[0])
            held.values.setdefault(name, []).append((step, _decode(file, data)))
    return held


def _decode(file, data):
    if file.endswith(".png"):
        return bt.Image(np.atleast_3d(PIL.Image.open(io.BytesIO(data))))
    if file.endswith(".gif"):
        image = PIL.Image.open(io.BytesIO(data))
        frames = [np.array(frame.convert("RGB")) for frame in PIL.ImageSequence.Iterator(image)]
        return bt.Video(np.stack(frames), fps=1000 / image.info["duration"])
    if file.endswith(".wav"):
        with wave.open(io.BytesIO(data)) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 32767
            return bt.Audio(samples.reshape(-1, sound.getnchannels()), sound.getframerate())
    if file.endswith(".json"):
        table = json.loads(data)
        return bt.Table(tuple(map(tuple, table["data"])), tuple(table["columns"]))
    return bt.Text(data.decode())
