"""What must hold after a scenario, once the fault is lifted and `sync` has run."""

import json
import re

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

import burn_telemetry as bt
from burn_telemetry._read.state import find_runs, read_state
from tests.faults.scenario import fingerprint
from tests.readers import jsonl, memory, rerun, tensorboard

_LOSS = re.compile(r"dropped|lost|not stored|cannot|could not")


def findings(folder, lasting):
    notes = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    said = {path.stem: path.read_text() for path in folder.glob("*.said")}
    for name, note in notes.items():
        if "raised" in note:
            yield f"{name} raised: {note['raised']}"
        elif not note["done"]:
            yield f"{name} hung or died"
        elif "Traceback" in said[name]:
            yield f"{name} printed a traceback"

    stored = {}
    for path in find_runs(folder / "root"):
        try:
            stored[read_state(path).info.id] = path
        except bt.TelemetryError as error:
            if not lasting:
                yield str(error)
    histories = {}
    for name, note in sorted(notes.items()):
        if "id" not in note:
            continue
        key = (note["id"], note["rank"])
        if key not in histories:
            histories[key] = _load(stored.get(key[0]), key[1])
        parent = "rank0-0" if name in ("forked", "spawned") else name
        yield from _losses(name, note, histories[key], said[name] + said[parent], lasting)
    if not lasting and len({run_id for run_id, _ in histories}) > 1:
        yield "the job became several runs"
    for (_, rank), history in histories.items():
        if history is not None:
            yield from _differences(folder, history, rank)
    yield from _stale_artifacts(notes, said, histories)
    if notes["last sync"].get("code") and not any(
        h is None or h.problems for h in histories.values()
    ):
        yield f"the last sync failed: {said['last sync']}"


def _load(path, rank):
    try:
        return path and bt.load(path, rank=rank)
    except bt.TelemetryError:
        return None


def _losses(name, note, history, said, lasting):
    def is_stored(key, step, value):
        if history is None or key not in history.names:
            return False
        return (step, value) in (
            (p.step, fingerprint(p.value)) for p in history.series(key, all=True)
        )

    if not (lost := [point for point in note["points"] if not is_stored(*point)]):
        return
    if not lasting:
        yield f"a passing fault cost {name} {lost}"
    elif history is None or not history.problems:
        if not _LOSS.search(said):
            yield f"{name} lost {lost} in silence"
        elif history is not None and history.status == "finished":
            yield f"{name} lost {lost}, and the run reads finished with no problem"


def _stale_artifacts(notes, said, histories):
    name = max((name for name, note in notes.items() if note["artifacts"]), default=None)
    history = name and histories[notes[name]["id"], 0]
    if not history or history.problems:
        return
    for artifact, content in notes[name]["artifacts"].items():
        path = history.artifacts.get(artifact)
        stale = path is None or not path.exists() or path.read_text() != content
        if stale and (history.status == "finished" or not _LOSS.search(said[name])):
            yield f"the artifact {artifact} is old or missing, with no problem"


def _differences(folder, history, rank):
    wanted, path = memory.read(history), history.dir
    if any("destinations lack what children logged" in problem for problem in history.problems):
        for series in (wanted.points, wanted.values):
            for name in [name for name in series if name.startswith(("child", "view"))]:
                del series[name]
    points = {name: sorted(found) for name, found in wanted.points.items()}
    if not points:
        return
    readers = {"jsonl": lambda: jsonl.read(path, f"metrics{f'.rank{rank}' * rank}.jsonl")}
    if not rank:
        readers |= {
            "tensorboard": lambda: tensorboard.read(path),
            "rerun": lambda: rerun.read(path),
        }
        sent = _sent_over_otlp(folder)
        if lacking := {value for found in points.values() for _, value in found} - sent:
            yield f"otel lacks {sorted(lacking)}"
    for key, read in readers.items():
        try:
            held = read()
        except Exception as error:
            yield f"{key} of rank {rank} cannot be read: {error!r}"
            continue
        # Only jsonl has `ranks="all"`. The others also get what only another rank logs.
        whole = history if key == "jsonl" else bt.load(path)
        others = {n: sorted(p) for n, p in memory.read(whole).points.items() if n in whole.ranks}
        found = {name: sorted(held.points.get(name, ())) for name in points | others}
        if found != points | others or not held.points.keys() <= set(whole.names):
            yield f"{key} of rank {rank} holds {found}, not {points | others}"
        if held.status != history.status:
            yield f"{key} of rank {rank} says {held.status}, not {history.status}"
        for name, values in wanted.values.items():
            steps = [step for step, value in values if value is not None]
            shown = key != "jsonl" or name in ("text", "spread")
            if shown and [step for step, _ in held.values.get(name, [])] != steps:
                yield f"{key} lacks {name}"


def _sent_over_otlp(folder):
    requests = [
        ExportMetricsServiceRequest.FromString(p.read_bytes()) for p in folder.glob("*.otlp")
    ]
    return {
        point.as_double
        for request in requests
        for resource in request.resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.gauge.data_points
    }
