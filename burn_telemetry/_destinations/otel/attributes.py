"""Python values as OTLP's attributes, and the attributes that say which run this is."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from burn_telemetry._capture.plain import plain
from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.otel.routes import Settings
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.notices import warn

# Stores drop a series that has a very long label.
_LONGEST_LABEL = 1000
_DETECTORS = "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS"
# The first two are ours to set. The command line may hold secrets, and is stored without them.
_NOT_DETECTED = ("service.name", "service.instance.id", "process.command_", "telemetry.sdk.")


def attributes(values: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=utf8(k), value=any_value(v)) for k, v in values.items() if v is not None]


def any_value(value: Any) -> AnyValue:
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(string_value=utf8(value if isinstance(value, str) else strict_json(value)))


def strict_json(value: Any) -> str:
    """With NaN and infinities as strings."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=str), ensure_ascii=False)


def resource(settings: Settings, run: RunInfo) -> dict[str, Any]:
    from_variables = dict(OTELResourceDetector().detect().attributes)
    # A resource that changed when the job moved would cut each of its curves in two.
    if "home" not in run.state:
        found = {"user.name": run.environment.get("user"), "job.id": run.environment.get("job_id")}
        found |= {key: value for key, value in _detected().items() if key not in from_variables}
        run.state["home"] = {"host": run.host, "device": run.device, "found": plain(found)}
    home = run.state["home"]
    from_variables = home.setdefault("variables", plain(from_variables))
    # Prometheus tells runs apart by this alone, and shows it in legends.
    instance = f"{run.name}@{run.id}" + (f"/rank{run.rank}" if run.rank else "")
    own: dict[str, Any] = {
        "service.instance.id": instance,
        "run.id": run.id,
        "run.name": run.name,
        "run.project": run.project,
        "run.tags": ",".join(run.tags)[:_LONGEST_LABEL] or None,
        "run.rank": run.rank,
        "run.world_size": run.world_size,
        "run.device": home["device"],
    }
    if run.sweep is not None:
        own |= {"sweep.id": run.sweep.id, "sweep.job": run.sweep.job}
        for key, value in flatten(run.sweep.values, ".").items():
            if not isinstance(value, int | float):
                value = (value if isinstance(value, str) else strict_json(value))[:_LONGEST_LABEL]
            own[f"sweep.values.{key}"] = value
    return {
        "service.name": run.project or "burn-telemetry",
        **home.get("found", {}),
        "host.name": home["host"],
        **from_variables,
        **own,
        **({"service.name": settings.service_name} if settings.service_name else {}),
        **flatten(plain(settings.attributes), "."),
    }


def of_other_rank(own: Mapping[str, Any], rank: int) -> dict[str, Any]:
    """The resource of another rank, from that of rank 0. Its host and device are not known."""
    shared = {key: value for key, value in own.items() if key not in ("host.name", "run.device")}
    instance = f"{own['service.instance.id']}/rank{rank}"
    return shared | {"service.instance.id": instance, "run.rank": rank}


def _detected() -> dict[str, Any]:
    if not os.environ.get(_DETECTORS):
        return {}
    try:
        found = Resource.create().attributes
    except RuntimeError as error:  # its thread pool takes no work once Python is exiting
        warn(f"{_DETECTORS} is ignored: {error}")
        return {}
    return {key: value for key, value in found.items() if not key.startswith(_NOT_DETECTED)}
