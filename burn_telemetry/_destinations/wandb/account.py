"""What W&B takes from outside the options: settings, credentials, and a sweep agent's run.

Nothing here prompts.
"""

from __future__ import annotations

import configparser
import contextlib
import json
import math
import netrc
import os
import sys
import warnings
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.wandb import wandb_names
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once, warn

# Set by the program's own use of W&B, or by an agent. They would merge our run with another.
_FOREIGN = ("SERVICE", "RUN_ID", "RESUME", "RESUME_FROM", "FORK_FROM", "SWEEP_ID", "LAUNCH")
_NO_CREDENTIALS = "there are no W&B credentials (run `wandb login` or set WANDB_API_KEY)"
_PROBE_TIMEOUT = 10.0
_PUBLIC_SERVER = "https://api.wandb.ai"
# Our options, each with the name of W&B's setting. Its variable is WANDB_ and that name.
_SETTING_OF = {
    **{name: name for name in ("project", "entity", "mode", "job_type", "base_url")},
    "group": "run_group",
}
_OLD_MODES = {"dryrun": "offline", "run": "online", "shared": "online"}
_AGENT_VARIABLES = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_ENTITY", "WANDB_PROJECT")
_AGENT_KEY = "wandb_agent"

#: By the id of an agent's run, the run and destination of this process that took it.
_taken: dict[str, tuple[str, str]] = {}
_once = Once()


def ambient_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """By option, what the SDK would find in `environ` and its settings files, without importing it.

    A variable wins over the working folder's file, which `wandb init` writes, and that over the
    user's.
    """
    users = os.path.expanduser(environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb")
    local = ".wandb" if os.path.exists(".wandb") else "wandb"
    files = configparser.ConfigParser(interpolation=None)
    for folder in (users, local):
        with contextlib.suppress(configparser.Error, ValueError):  # the SDK ignores such a file too
            files.read(os.path.join(folder, "settings"))
    found = {}
    for name, setting in _SETTING_OF.items():
        value = environ.get(f"WANDB_{setting.upper()}") or files.get(
            "default", setting, fallback=""
        )
        if value:
            found[name] = value
    if "mode" in found:
        found["mode"] = _OLD_MODES.get(found["mode"], found["mode"])
    if "base_url" in found:
        found["base_url"] = found["base_url"].rstrip("/")
    elif os.environ.get("WANDB_API_KEY") or _key_in_netrc(_PUBLIC_SERVER):
        # A job without a key has not chosen a server yet. The key is not looked up in `environ`,
        # since `sync` would then take having one for an order to use this server.
        found["base_url"] = _PUBLIC_SERVER
    return found


def ambient_server(environ: Mapping[str, str]) -> str:
    return ambient_settings(environ).get("base_url", _PUBLIC_SERVER)


def tags_in(environ: Mapping[str, str]) -> list[str]:
    tags = (
        tag.strip()[: wandb_names.LONGEST_TAG] for tag in environ.get("WANDB_TAGS", "").split(",")
    )
    return [tag for tag in tags if tag]


def take_agents_run(run: RunInfo) -> None:
    """In the training's process: gives the run that a sweep agent prepared to the first of ours."""
    run_id = os.environ.get("WANDB_RUN_ID")
    if not run_id or run.rank:
        return
    ours, is_later_job = (run.id, run.key), run.sweep is not None and run.sweep.job
    if not os.environ.get("WANDB_SWEEP_ID"):
        reason = "each run has an id of its own"
    elif getattr(sys.modules.get("wandb"), "run", None) is not None:
        reason = "the program's own wandb.init has the agent's run"
    elif is_later_job or _taken.setdefault(run_id, ours) != ours:
        reason = "an earlier run has the agent's"
    else:
        variables = {name: os.environ[name] for name in _AGENT_VARIABLES if name in os.environ}
        run.environment = {**run.environment, _AGENT_KEY: variables}
        return
    _once.warn(run_id, f"{run.key} does not use WANDB_RUN_ID={run_id}, as {reason}.")


def agents_variables(run: RunInfo) -> dict[str, str]:
    """The agent's variables if the run began as an agent's, also in a later `sync`."""
    given = {} if "mode" in run.state else run.environment.get(_AGENT_KEY, {})
    found = run.state.setdefault("agent", given)
    return {name: str(found[name]) for name in _AGENT_VARIABLES if name in found}


def set_environment(agent: dict[str, str], server: str | None) -> None:
    """For the helper process, before the SDK is imported."""
    if server:
        os.environ["WANDB_BASE_URL"] = server
    for name in _FOREIGN:
        os.environ.pop(f"WANDB_{name}", None)
    os.environ.update(agent)
    if not agent or not os.path.isfile(os.environ.get("WANDB_SWEEP_PARAM_PATH", "")):
        os.environ.pop("WANDB_SWEEP_PARAM_PATH", None)
    warnings.filterwarnings("ignore", module="pydantic")  # about the code of older SDKs
    os.environ["WANDB_SILENT"] = "true"
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def choose_mode(option: str | None, run: RunInfo, server: str | None = None) -> str:
    """The mode to record in, which is noted in `run.state`."""
    mode, state = _wanted(option), run.state
    if option is None and state.get("mode") == "offline" and not run.provisional:
        mode = "offline"  # what was kept offline on purpose stays so in another shell
    run.provisional = mode == "online" and api_key(server) is None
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


def can_go_online(option: str | None, server: str | None = None) -> bool:
    try:
        return _wanted(option) == "online" and api_key(server) is not None
    except DeliveryError:
        return True  # so that the attempt says what is wrong with them


def diagnose(option: str | None, server: str | None = None) -> list[str]:
    if _wanted(option) != "online":
        return []
    try:
        key = api_key(server)
    except DeliveryError as error:
        return [str(error)]
    if key is None:
        return [f"{_NO_CREDENTIALS}, so runs would be recorded offline"]
    problem = _probe(server or settings().base_url, key)
    return [problem] if problem else []


def settings() -> Any:
    import wandb

    try:
        return wandb.sdk.wandb_setup.singleton().settings
    except AttributeError:
        return wandb.setup().settings  # which also starts the service


def ask(server: str, key: str | None, query: str, variables: dict[str, Any] | None = None) -> Any:
    """Sends a GraphQL query once: the SDK's own client would retry for minutes."""
    import urllib.request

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
    return _OLD_MODES.get(mode, mode)


def api_key(server: str | None = None) -> str | None:
    """The API key; "" for credentials of another kind, and None if there are none."""
    from wandb.errors import AuthenticationError

    server = server or settings().base_url
    try:
        from wandb.sdk.lib import wbauth

        found = wbauth.authenticate_session(
            host=server, source="burn-telemetry", prompt=False, update_session=False
        )
    except (ImportError, AttributeError, TypeError):  # an SDK that looks them up in another way
        return _documented_key(server)
    except AuthenticationError as error:
        raise DeliveryError(str(error), retry_after=math.inf) from None
    return None if found is None else getattr(found, "api_key", "")


def _documented_key(server: str) -> str | None:
    if settings().api_key or settings().identity_token_file:
        return settings().api_key or ""
    return _key_in_netrc(server)


def _key_in_netrc(server: str) -> str | None:
    try:
        logins = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc")))
    except (OSError, ValueError, netrc.NetrcParseError):
        return None
    login = logins.authenticators(urlsplit(server).netloc)
    return login[2] if login else None


def _probe(server: str, key: str | None) -> str | None:
    import http.client
    import urllib.error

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
