"""Samples of CPU, memory and GPU use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import psutil

from burn_telemetry._model.notices import warn
from burn_telemetry._process.gpus import device, visible_gpus

_GIB = 1 << 30
_INSTALL = "burn-telemetry[system]"
# The MIG slices of a GPU share these.
_OF_THE_BOARD = ("temperature_c", "power_w")


class SystemSampler:
    """CPU figures are averages since the sample before. A reading that fails is left out."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._process.cpu_percent()
        self._times = self._cpu_times()
        self._gpus = _Gpus()

    def sample(self) -> dict[str, float]:
        values = {}
        with contextlib.suppress(OSError, psutil.Error):  # a sandbox hides the reading
            (was_idle, was_total), (idle, total) = self._times, self._cpu_times()
            if total > was_total:
                self._times = idle, total
                busy = 1 - (idle - was_idle) / (total - was_total)
                values["cpu_percent"] = 100 * min(max(busy, 0.0), 1.0)
            values["memory_percent"] = psutil.virtual_memory().percent
            values["process/cpu_percent"] = self._process.cpu_percent()
            values["process/memory_gib"] = self._process.memory_info().rss / _GIB
        values.update(self._gpus.sample())
        return {f"system/{name}": float(value) for name, value in values.items()}

    def close(self) -> None:
        self._gpus.close()

    def _cpu_times(self) -> tuple[float, float]:
        # Not `psutil.cpu_percent()`, which keeps one reference per thread, and at first gives 0.
        times = psutil.cpu_times()._asdict()
        total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
        return times["idle"] + times.get("iowait", 0.0), total


class _Gpus:
    """The GPUs that this process can see, numbered as CUDA does. NVML starts no CUDA context."""

    def __init__(self) -> None:
        self._nvml: Any = None
        #: For each, its own handle and that of its board. They differ for a MIG slice.
        self._handles: list[tuple[Any, Any]] = []
        try:
            import pynvml

            pynvml.nvmlInit()
            self._nvml = pynvml
            count = pynvml.nvmlDeviceGetCount()
            boards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]
            for gpu in visible_gpus([str(pynvml.nvmlDeviceGetUUID(board)) for board in boards]):
                if isinstance(gpu, int):
                    self._handles.append((boards[gpu], boards[gpu]))
                else:
                    own = pynvml.nvmlDeviceGetHandleByUUID(gpu)
                    board = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(own)
                    self._handles.append((own, board))
        except Exception as error:
            if device(0) != "cpu":
                advice = f": pip install '{_INSTALL}'" if isinstance(error, ImportError) else ""
                warn(f"system_metrics leaves out the GPUs ({error}){advice}")

    def sample(self) -> dict[str, float]:
        nvml, values = self._nvml, {}
        readings: dict[str, Callable[[Any], float]] = {
            "utilization_percent": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "memory_gib": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used / _GIB,
            "temperature_c": lambda g: nvml.nvmlDeviceGetTemperature(g, nvml.NVML_TEMPERATURE_GPU),
            "power_w": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
        }
        for number, (own, board) in enumerate(self._handles):
            for name, read in readings.items():
                with contextlib.suppress(Exception):  # not every GPU has every sensor
                    values[f"gpu{number}/{name}"] = read(board if name in _OF_THE_BOARD else own)
        return values

    def close(self) -> None:
        nvml, self._nvml, self._handles = self._nvml, None, []
        if nvml is not None:
            with contextlib.suppress(nvml.NVMLError):  # the driver has gone
                nvml.nvmlShutdown()
