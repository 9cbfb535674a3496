"""Where W&B's settings and credentials come from. Nothing here prompts."""

from __future__ import annotations

import http.client
import json
import math
import os
import urllib.error
import urllib.request
from base64 import b64encode
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import warn

# Set by the program's own use of W&B, or by an agent. They would merge our run with another.
_FOREIGN = (
    *("SERVICE", "RUN_ID", "RESUME", "RESUME_FROM", "FORK_FROM"),
    *("SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH"),
)
_NO_CREDENTIALS = "there are no W&B credentials (run `wandb login` or set WANDB_API_KEY)"
_PROBE_TIMEOUT = 10.0


def shield_environment() -> None:
    """For the helper process, before the SDK is imported."""
    for name in _FOREIGN:
        os.environ.pop(f"WANDB_{name}", None)
    os.environ["WANDB_SILENT"] = "true"
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def choose_mode(option: str | None, run: RunInfo) -> str:
    """The mode to record in, which is noted in `run.state`."""
    mode, state = _wanted(option), run.state
    if option is None and state.get("mode") == "offline" and not run.provisional:
        mode = "offline"  # what was kept offline on purpose stays so in another shell
    run.provisional = mode == "online" and _credentials() is None
    if run.provisional:
        if state.get("mode") == "online":
            raise DeliveryError(
                f"the run began online, but {_NO_CREDENTIALS}", retry_after=math.inf
            )
        warn(
            f"{_NO_CREDENTIALS}, so W&B records offline, in each run's folder. Once you have "
            "them, `burn-telemetry sync` uploads the runs."
        )
        mode = "offline"
    state["mode"] = mode
    return mode


def can_go_online(option: str | None) -> bool:
    try:
        return _wanted(option) == "online" and _credentials() is not None
    except DeliveryError:
        return True  # so that the attempt says what is wrong with them


def diagnose(option: str | None) -> list[str]:
    if _wanted(option) != "online":
        return []
    try:
        credentials = _credentials()
    except DeliveryError as error:
        return [str(error)]
    if credentials is None:
        return [f"{_NO_CREDENTIALS}, so runs would be recorded offline"]
    key = getattr(credentials, "api_key", None)
    problem = _probe(settings().base_url, key)
    return [problem] if problem else []


def settings() -> Any:
    from wandb.sdk import wandb_setup

    return wandb_setup.singleton().settings  # `wandb.setup` would start the service


def _wanted(option: str | None) -> str:
    mode = option or settings().mode
    return {"dryrun": "offline", "run": "online", "shared": "online"}.get(mode, mode)


def _credentials() -> Any:
    from wandb.errors import AuthenticationError
    from wandb.sdk.lib import wbauth

    try:
        return wbauth.authenticate_session(
            host=settings().base_url, source="burn-telemetry", prompt=False, update_session=False
        )
    except AuthenticationError as error:
        raise DeliveryError(str(error), retry_after=math.inf) from None


def _probe(server: str, key: str | None) -> str | None:
    """Asks once: the SDK's own client would retry for minutes."""
    query = json.dumps({"query": "query Viewer { viewer { id } }"}).encode()
    request = urllib.request.Request(
        f"{server}/graphql", query, {"Content-Type": "application/json"}
    )
    if key:
        secret = b64encode(f"api:{key}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    try:
        with urllib.request.urlopen(request, timeout=_PROBE_TIMEOUT) as response:
            known = json.load(response)["data"]["viewer"] is not None
    except urllib.error.HTTPError as error:
        error.close()
        if error.code not in (401, 403):
            return f"{server} answers with HTTP {error.code}"
        known = False
    except (OSError, http.client.HTTPException) as error:
        return f"cannot reach {server}: {getattr(error, 'reason', error)}"
    except (ValueError, KeyError, TypeError):
        return f"{server} does not answer as a W&B server does: check WANDB_BASE_URL"
    if key and not known:
        return f"{server} does not accept the API key: run `wandb login --relogin`"
    return None
