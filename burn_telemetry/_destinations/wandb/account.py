"""Where W&B's settings and credentials come from. Nothing here prompts."""

from __future__ import annotations

import http.client
import json
import math
import netrc
import os
import urllib.error
import urllib.request
import warnings
from base64 import b64encode
from typing import Any
from urllib.parse import urlsplit

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import warn

# Set by the program's own use of W&B, or by an agent. They would merge our run with another.
_FOREIGN = ("SERVICE", "RUN_ID", "RESUME", "RESUME_FROM", "FORK_FROM", "SWEEP_ID", "LAUNCH")
_NO_CREDENTIALS = "there are no W&B credentials (run `wandb login` or set WANDB_API_KEY)"
_PROBE_TIMEOUT = 10.0


def set_environment(agent: dict[str, str]) -> None:
    """For the helper process, before the SDK is imported."""
    for name in _FOREIGN:
        os.environ.pop(f"WANDB_{name}", None)
    os.environ.update(agent)
    if not agent or not os.path.isfile(os.environ.get("WANDB_SWEEP_PARAM_PATH", "")):
        os.environ.pop("WANDB_SWEEP_PARAM_PATH", None)
    warnings.filterwarnings("ignore", module="pydantic")  # about the code of older SDKs
    os.environ["WANDB_SILENT"] = "true"
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def choose_mode(option: str | None, run: RunInfo) -> str:
    """The mode to record in, which is noted in `run.state`."""
    mode, state = _wanted(option), run.state
    if option is None and state.get("mode") == "offline" and not run.provisional:
        mode = "offline"  # what was kept offline on purpose stays so in another shell
    run.provisional = mode == "online" and api_key() is None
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
        return _wanted(option) == "online" and api_key() is not None
    except DeliveryError:
        return True  # so that the attempt says what is wrong with them


def diagnose(option: str | None) -> list[str]:
    if _wanted(option) != "online":
        return []
    try:
        key = api_key()
    except DeliveryError as error:
        return [str(error)]
    if key is None:
        return [f"{_NO_CREDENTIALS}, so runs would be recorded offline"]
    problem = _probe(settings().base_url, key)
    return [problem] if problem else []


def settings() -> Any:
    import wandb

    try:
        return wandb.sdk.wandb_setup.singleton().settings
    except AttributeError:
        return wandb.setup().settings  # which also starts the service


def ask(server: str, key: str | None, query: str, variables: dict[str, Any] | None = None) -> Any:
    """Sends a GraphQL query once: the SDK's own client would retry for minutes."""
    body = json.dumps({"query": query, "variables": variables or {}}).encode()
    request = urllib.request.Request(
        f"{server}/graphql", body, {"Content-Type": "application/json"}
    )
    if key:
        secret = b64encode(f"api:{key}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    with urllib.request.urlopen(request, timeout=_PROBE_TIMEOUT) as response:
        return json.load(response)["data"]


def _wanted(option: str | None) -> str:
    mode = option or settings().mode
    return {"dryrun": "offline", "run": "online", "shared": "online"}.get(mode, mode)


def api_key() -> str | None:
    """The API key; "" for credentials of another kind, and None if there are none."""
    from wandb.errors import AuthenticationError

    try:
        from wandb.sdk.lib import wbauth

        found = wbauth.authenticate_session(
            host=settings().base_url, source="burn-telemetry", prompt=False, update_session=False
        )
    except (ImportError, AttributeError, TypeError):  # an SDK that looks them up in another way
        return _documented_key()
    except AuthenticationError as error:
        raise DeliveryError(str(error), retry_after=math.inf) from None
    return None if found is None else getattr(found, "api_key", "")


def _documented_key() -> str | None:
    if settings().api_key or settings().identity_token_file:
        return settings().api_key or ""
    try:
        logins = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc")))
    except (OSError, netrc.NetrcParseError):
        return None
    login = logins.authenticators(urlsplit(settings().base_url).netloc)
    return login[2] if login else None


def _probe(server: str, key: str | None) -> str | None:
    try:
        known = ask(server, key, "query Viewer { viewer { id } }")["viewer"] is not None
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
