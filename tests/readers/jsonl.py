"""The jsonl destination's files, read with nothing but a JSON parser."""

import json
from pathlib import Path

import numpy as np

import burn_telemetry as bt
from burn_telemetry.testing import Readback


def _refuse(word):
    raise ValueError(f"{word} is not JSON")


def lines(path):
    """The objects of a file in the `json` format, which must be strict JSON."""
    text = Path(path).read_text(encoding="ascii")
    assert text.endswith("\n")
    return [json.loads(line, parse_constant=_refuse) for line in text.splitlines()]


def dllogger_lines(path):
    texts = Path(path).read_text(encoding="ascii").splitlines()
    assert all(text.startswith("DLLL ") for text in texts)
    return [json.loads(text[5:]) for text in texts]


def read(run_dir, file="metrics.jsonl"):
    held = Readback(status="running")
    for line in lines(Path(run_dir, file)):
        kind = line["type"]
        if kind == "start":
            held.name, held.config = line["name"], line["config"]
        elif kind == "end":
            held.status = line["status"]
        elif kind == "rewind":
            for series in [*held.points.values(), *held.values.values()]:
                series[:] = [point for point in series if point[0] < line["step"]]
        elif kind == "retract":
            for name in line["names"]:
                for series in (held.points.get(name, []), held.values.get(name, [])):
                    series[:] = [p for p in series if not line["step"] <= p[0] <= line["last_step"]]
        elif kind == "metrics":
            for name, value in line["data"].items():
                number = float(value) if isinstance(value, str) else value
                held.points.setdefault(name, []).append((line["step"], number))
        elif "value" in line:
            held.values.setdefault(line["name"], []).append((line["step"], _value(line["value"])))
    return held


def read_dllogger(run_dir, file="dllogger.json"):
    """Only batch values have a step in this format. The others are given that of the last."""
    first, *rest = dllogger_lines(Path(run_dir, file))
    config = {k: v for k, v in first["data"].items() if not k.startswith("run/")}
    held, step = Readback(name=first["data"]["run/name"], config=config, status="running"), 0
    for line in rest:
        if line["type"] != "LOG" or line["step"] == "PARAMETER":
            continue
        if "run/status" in line["data"]:
            held.status = line["data"]["run/status"]
            continue
        step = line["step"][1] if len(line["step"]) == 2 else step
        for name, value in line["data"].items():
            if isinstance(value, int | float):
                held.points.setdefault(name, []).append((step, value))
            else:
                held.values.setdefault(name, []).append((step, _value(value)))
    return held


def _value(data):
    if isinstance(data, str):
        return bt.Text(data)
    if "rows" in data:
        return bt.Table(tuple(map(tuple, data["rows"])), tuple(data["columns"]))
    if "values" in data:
        return bt.Tensor(np.array(data["values"], dtype=object).astype(data["dtype"]))
    data = data.get("histogram", data)
    return bt.Histogram(
        counts=tuple(data["counts"]),
        edges=tuple(data["edges"]),
        sum=float(data["sum"]),
        sum_squares=float(data["sum_squares"]),
        non_finite=data["non_finite"],
    )
