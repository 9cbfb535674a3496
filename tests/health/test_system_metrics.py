import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

import burn_telemetry as bt
from burn_telemetry._health import system_metrics
from tests.probes import Probe, notices, wait_for


def test_samples_join_the_run_without_moving_its_step(caplog):
    probe = Probe()
    with bt.Run([probe], dir="run", system_metrics=0.05) as run:
        run.log({"loss": 1.0}, 7)
        wait_for(lambda: [step for step, _ in probe.points("system/cpu_percent")].count(7) > 1)
        run.log({"loss": 2.0})
        pages = int(Path("/proc/self/statm").read_text().split()[1])
    history = bt.load("run")
    assert history.series("loss").step.tolist() == [7, 8]
    last = history.last
    assert 0 <= last["system/cpu_percent"] <= 100
    assert 0 < last["system/memory_percent"] < 100
    assert last["system/process/memory_gib"] == pytest.approx(pages * 4096 / 2**30, rel=0.2)
    assert history.series("system/process/cpu_percent").value.min() >= 0
    assert notices(caplog) == []


def test_a_gpu_without_its_library_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.setattr(system_metrics, "device", lambda rank: "cuda:0")
    assert "system/memory_percent" in system_metrics.SystemSampler().sample()
    (notice,) = notices(caplog)
    assert "pip install" in notice


def test_visible_gpus_are_read_and_a_missing_sensor_is_left_out(monkeypatch):
    """NVML's answers are stood in for, as the suite must pass without a GPU."""

    def no_sensor(gpu):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    calls = []
    answers = {
        "nvmlInit": lambda: calls.append("init"),
        "nvmlShutdown": lambda: calls.append("shutdown"),
        "nvmlDeviceGetCount": lambda: 4,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}",
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=10 * gpu),
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=gpu << 30),
        "nvmlDeviceGetTemperature": lambda gpu, sensor: 60 + gpu,
        "nvmlDeviceGetPowerUsage": no_sensor,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    sampler = system_metrics.SystemSampler()
    assert {name: value for name, value in sampler.sample().items() if "gpu" in name} == {
        "system/gpu0/utilization_percent": 20,
        "system/gpu0/memory_gib": 2,
        "system/gpu0/temperature_c": 62,
    }
    sampler.close()
    sampler.close()
    assert calls == ["init", "shutdown"]


def test_a_mig_slice_has_its_own_memory_and_the_power_of_its_own_board(monkeypatch):
    def not_on_a_slice(reading):
        def read(gpu, *_):
            if gpu == "slice":
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return reading[gpu]

        return read

    used = {"a": 70 << 30, "b": 30 << 30, "slice": 5 << 30}
    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": "ab".__getitem__,
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{gpu}",
        "nvmlDeviceGetHandleByUUID": {"MIG-1": "slice"}.__getitem__,
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": {"slice": "b"}.__getitem__,
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=used[gpu]),
        "nvmlDeviceGetUtilizationRates": not_on_a_slice({"a": SimpleNamespace(gpu=99)}),
        "nvmlDeviceGetTemperature": not_on_a_slice({"a": 80, "b": 40}),
        "nvmlDeviceGetPowerUsage": not_on_a_slice({"a": 400_000, "b": 70_000}),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1")
    sample = system_metrics.SystemSampler().sample()
    assert {name: value for name, value in sample.items() if "gpu" in name} == {
        "system/gpu0/memory_gib": 5,
        "system/gpu0/temperature_c": 40,
        "system/gpu0/power_w": 70,
    }
