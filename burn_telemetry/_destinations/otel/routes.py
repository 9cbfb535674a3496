"""How each signal travels: the options of `OTel`, completed from the OTEL_* variables."""

from __future__ import annotations

import base64
import contextlib
import ipaddress
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit

from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import Once

if TYPE_CHECKING:
    from burn_telemetry._destinations.otel import OTel

Signal = Literal["metrics", "logs", "traces"]

PORTS = {"http/protobuf": 4318, "grpc": 4317}
#: Classes that take `(signal, route)`, with `send(body) -> Answer` and `release()`.
TRANSPORTS = {
    "http/protobuf": f"{__package__}.over_http:HttpTransport",
    "grpc": f"{__package__}.over_grpc:GrpcTransport",
    "console": f"{__package__}.to_console:ConsoleTransport",
}

_OPTIONAL: tuple[Signal, ...] = ("logs", "traces")
_SIGNALS: tuple[Signal, ...] = ("metrics", *_OPTIONAL)
_PREFIX = "OTEL_EXPORTER_OTLP"
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
# The specification gives a timeout in milliseconds, but the Python SDK reads seconds.
_LEAST_MILLISECONDS = 100
_LONGEST_TIMEOUT = 86_400.0

_once = Once()

_SIGNAL_PATH = re.compile(r"(/v1/(metrics|logs|traces))?/*$")
# Digits alone are a port whose host was left out.
_HOST = re.compile(r"(?!\d+$)[\w.:%-]+")


@dataclass(frozen=True)
class Route:
    """How one signal travels. As a string, it is an address that is safe to show."""

    protocol: str
    url: SplitResult = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    gzip: bool
    certificate: Path | None
    client_certificate: Path | None
    client_key: Path | None
    #: The variables that supplied its credentials, if any did.
    ambient_credentials: str

    def __str__(self) -> str:
        if self.protocol == "console":
            return "standard output"
        return self.url._replace(query="").geturl()


@dataclass(frozen=True)
class Settings:
    #: Empty when the environment turns OpenTelemetry off.
    routes: Mapping[Signal, Route]
    interval: float
    #: For a run that logs very often, where a round's own cost would show in the training's.
    busy_interval: float
    heartbeat: float
    max_batch_size: int
    delta_histograms: bool
    service_name: str | None
    attributes: Mapping[str, Any]


class _Variables:
    """The OTEL_* variables in `environ`, for one signal.

    Indexing gives the name of the variable that holds a setting: that of the first of `signals`
    which has one, or else the general one.
    """

    def __init__(self, environ: Mapping[str, str], *signals: Signal) -> None:
        self.environ, self.signal = environ, signals[0]
        self._prefixes = [f"{_PREFIX}_{signal.upper()}" for signal in signals]

    def __getitem__(self, setting: str) -> str:
        names = (f"{prefix}_{setting}" for prefix in self._prefixes)
        return next(filter(self.read, names), f"{_PREFIX}_{setting}")

    def read(self, name: str) -> str:
        return self.environ.get(name, "").strip()

    def pairs(self, name: str) -> dict[str, str]:
        # Not the SDK's `parse_env_headers`, which logs a malformed header with its secret.
        pairs = [item.partition("=") for item in self.read(name).split(",") if item.strip()]
        good = {
            key.strip(): unquote(v.strip()) for key, equals, v in pairs if equals and key.strip()
        }
        if not all(equals and key.strip() for key, equals, _ in pairs):
            _once.warn(name, f"{name} must look like key=value,key=value; other parts are ignored.")
        return good

    def choice(self, name: str, *choices: str) -> str | None:
        value = self.read(name).lower()
        if value and value not in choices:
            _once.warn((name, value), f"{name}={value} is ignored: use {' or '.join(choices)}.")
        return value if value in choices else None

    def number(self, name: str) -> float | None:
        text = self.read(name)
        try:
            if 0 < float(text) < math.inf:
                return float(text)
        except ValueError:
            pass
        if text:
            _once.warn((name, text), f"{name}={text} is ignored: use a number above 0.")
        return None


def clean_endpoint(options: OTel) -> tuple[str | None, dict[str, str]]:
    """The `endpoint` option as a base URL without a login, and the `headers` option with it."""
    headers = _headers("OTel.headers", options.headers)
    if not (options.endpoint or "").strip():
        return None, headers
    url = _base_url(_parse_url("OTel.endpoint", options.endpoint or ""))
    url, login = _split_login(_with_scheme(url, options, _Variables(os.environ, "metrics")))
    return url.geturl(), login | headers


def check_signal_endpoints(options: OTel) -> None:
    for signal, text in (options.signal_endpoints or {}).items():
        if signal not in _SIGNALS:
            raise ConfigError(f"OTel.signal_endpoints has {signal!r}: use metrics, logs or traces")
        if "@" in _parse_url(f"OTel.signal_endpoints.{signal}", text).netloc:
            raise ConfigError(f"OTel.signal_endpoints.{signal} has a login: put it in `headers`")


def ambient_options(options: OTel, environ: Mapping[str, str]) -> dict[str, Any]:
    """The options that would stand in for the variables in `environ`, less any credentials."""
    found: dict[str, Any] = {}
    by_signal = {signal: _variables_for(options, environ, signal) for signal in _SIGNALS}
    variables = by_signal["metrics"]
    is_addressed = any(each.read(each["ENDPOINT"]) for each in by_signal.values())
    protocol = _protocol(options, variables)
    if is_addressed and not options.endpoint and protocol != "console":
        with contextlib.suppress(ConfigError):  # a bad address, for a signal that is turned off
            found["signal_endpoints"] = {
                signal: _without_credentials(_url(options, each, _protocol(options, each)))
                for signal, each in by_signal.items()
            }
    is_chosen = "signal_endpoints" in found or protocol != "http/protobuf"
    if is_chosen and all(_protocol(options, each) == protocol for each in by_signal.values()):
        found["protocol"] = protocol
    for signal in _OPTIONAL:
        if variables.read(f"OTEL_{signal.upper()}_EXPORTER").lower() == "none":
            found[signal] = False
    if variables.read("OTEL_SERVICE_NAME"):
        found["service_name"] = variables.read("OTEL_SERVICE_NAME")
    return {name: value for name, value in found.items() if getattr(options, name) is None}


def _without_credentials(url: SplitResult) -> str:
    """A query may be a token of any name. Its place is marked, so that `sync` asks for it."""
    return _split_login(url)[0]._replace(query=url.query and REDACTED).geturl()


def resolve(options: OTel) -> Settings:
    variables = _Variables(os.environ, "metrics")
    milliseconds = variables.number("OTEL_METRIC_EXPORT_INTERVAL")
    interval = options.export_interval or (milliseconds and milliseconds / 1000)
    longest = options.heartbeat or math.inf
    temporality = variables.read(f"{_PREFIX}_METRICS_TEMPORALITY_PREFERENCE").lower()
    return Settings(
        routes=_routes(options),
        interval=min(interval or 1.0, longest),
        busy_interval=min(interval or 3.0, longest),
        heartbeat=options.heartbeat,
        max_batch_size=options.max_batch_size,
        delta_histograms=temporality in ("delta", "lowmemory"),
        service_name=options.service_name or variables.read("OTEL_SERVICE_NAME") or None,
        attributes=options.resource_attributes,
    )


def is_disabled() -> bool:
    return _Variables(os.environ, "metrics").choice("OTEL_SDK_DISABLED", "true", "false") == "true"


def _routes(options: OTel) -> dict[Signal, Route]:
    if is_disabled():
        return {}
    routes: dict[Signal, Route] = {}
    for signal in _SIGNALS:
        wanted = getattr(options, signal) if signal in _OPTIONAL else None
        if wanted or (wanted is None and _exporter(options, os.environ, signal) != "none"):
            routes[signal] = _route(options, _variables_for(options, os.environ, signal))
    return routes


def _variables_for(options: OTel, environ: Mapping[str, str], signal: Signal) -> _Variables:
    """With an address for metrics alone, the other signals go there rather than to localhost."""
    own = _Variables(environ, signal)
    is_named = options.endpoint or own.read(own["ENDPOINT"])
    if not is_named and own.read(f"{_PREFIX}_METRICS_ENDPOINT"):
        return _Variables(environ, signal, "metrics")
    return own


def asks_for_traces(options: OTel) -> bool:
    named = os.environ.get(f"{_PREFIX}_TRACES_ENDPOINT", "").strip()
    return bool(options.traces or named or "traces" in (options.signal_endpoints or {}))


def _route(options: OTel, variables: _Variables) -> Route:
    protocol = _protocol(options, variables)
    url, login = _split_login(_url(options, variables, protocol))
    is_ambient = not (options.endpoint or "metrics" in (options.signal_endpoints or {}))
    ambient = [variables["ENDPOINT"]] if is_ambient and (login or url.query) else []
    headers = dict(options.headers)
    if not headers:
        headers = _headers(variables["HEADERS"], variables.pairs(variables["HEADERS"]))
    if headers and not options.headers:
        ambient.append(variables["HEADERS"])

    files: dict[str, Path | None] = dict.fromkeys(
        ("certificate", "client_certificate", "client_key")
    )
    for name in files if url.scheme == "https" and protocol != "console" else ():
        label, path = f"OTel.{name}", getattr(options, name)
        if path is None and variables.read(variables[name.upper()]):
            label = variables[name.upper()]
            path = Path(os.path.expanduser(variables.read(label))).absolute()
            ambient += [label] if name != "certificate" else []
        if path is not None and not (path.is_file() and os.access(path, os.R_OK)):
            raise ConfigError(f"{label} is not a file that can be read: {path}")
        files[name] = path
    if files["client_key"] and not files["client_certificate"]:
        raise ConfigError("OTel.client_key needs OTel.client_certificate too")

    timeout = variables.number(variables["TIMEOUT"]) or 10.0
    timeout = timeout if timeout < _LEAST_MILLISECONDS else timeout / 1000
    return Route(
        protocol=protocol,
        url=url,
        headers=login | headers,
        timeout=min(options.timeout or timeout, _LONGEST_TIMEOUT),
        gzip=(options.compression or variables.choice(variables["COMPRESSION"], "none", "gzip"))
        == "gzip",
        ambient_credentials=" and ".join(ambient) if protocol != "console" else "",
        **files,
    )


def _exporter(options: OTel, environ: Mapping[str, str], signal: Signal) -> str:
    """Whether the environment wants "otlp", "console" or "none" for a signal.

    Logs and traces follow the metrics unless they are named. Options that say where data goes win,
    except that logs and traces can still be turned off.
    """
    name, variables = f"OTEL_{signal.upper()}_EXPORTER", _Variables(environ, signal)
    words = variables.read(name).lower().replace(",", " ").split()
    if options.endpoint or options.signal_endpoints or options.protocol:
        return "none" if signal != "metrics" and words == ["none"] else "otlp"
    known = [word for word in ("otlp", "console", "none") if word in words]
    if words and not known:
        said = f"{name}={variables.read(name)}"
        _once.warn((name, *words), f"{said} is ignored: use otlp, console or none.")
    if known:
        return known[0]
    return "otlp" if signal == "metrics" else _exporter(options, environ, "metrics")


def _protocol(options: OTel, variables: _Variables) -> str:
    if _exporter(options, variables.environ, variables.signal) == "console":
        return "console"
    default = "http/protobuf"
    return options.protocol or variables.choice(variables["PROTOCOL"], default, "grpc") or default


def _url(options: OTel, variables: _Variables, protocol: str) -> SplitResult:
    name, given = variables["ENDPOINT"], options.signal_endpoints or {}
    if options.endpoint:
        text, is_signals_own = options.endpoint, False
    elif variables.signal in given or "metrics" in given:
        is_signals_own = variables.signal in given
        text = given[variables.signal if is_signals_own else "metrics"]
    else:
        text = variables.read(name) or f"http://localhost:{_port(protocol)}"
        is_signals_own = name == f"{_PREFIX}_{variables.signal.upper()}_ENDPOINT"
    url = _with_scheme(_parse_url(name, text), options, variables)
    if protocol == "grpc":
        return url._replace(path="", query="")
    if is_signals_own:
        return url._replace(path=url.path or "/")  # a signal's own URL is used as it is
    url = _base_url(url)
    return url._replace(path=f"{url.path}/v1/{variables.signal}")


def _with_scheme(url: SplitResult, options: OTel, variables: _Variables) -> SplitResult:
    insecure = options.insecure
    if insecure is None and (said := variables.choice(variables["INSECURE"], "true", "false")):
        insecure = said == "true"
    certificates = ("certificate", "client_certificate")
    if insecure is None and any(
        getattr(options, name) or variables.read(variables[name.upper()]) for name in certificates
    ):
        insecure = False
    secret = bool(options.headers or variables.read(variables["HEADERS"]))
    port = _port(_protocol(options, variables))
    return _guess_scheme(url, port=port, insecure=insecure, secret=secret)


def _port(protocol: str) -> int:
    return PORTS.get(protocol, PORTS["http/protobuf"])


def _headers(label: str, given: Mapping[str, str]) -> dict[str, str]:
    headers = {name.strip().lower(): value.strip() for name, value in given.items()}
    for name, value in headers.items():
        # A malformed name may be a whole "Authorization: Bearer ...", so it is not shown.
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError(f"{label}: a header's name may hold only letters, digits and -_.")
        if not _HEADER_VALUE.fullmatch(value):
            raise ConfigError(f"{label}: the value of {name} must be one line of ASCII")
    return headers


def _parse_url(label: str, text: str) -> SplitResult:
    """The parts of an endpoint, whose scheme may be missing.

    No error repeats the text, as it may hold a password.
    """
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        valid = _HOST.fullmatch(url.hostname or "") and url.port != 0
    except ValueError:
        valid = False
    # An "@" after the host is the sign of a password that holds a "/", "?" or "#".
    if not valid or "@" in url.path + url.query + url.fragment:
        raise ConfigError(
            f"{label} is not an address such as http://localhost:4318 "
            "(special characters in a password must be percent-encoded)"
        )
    if url.scheme not in ("", "http", "https"):
        raise ConfigError(
            f"{label} must start with http:// or https://, for gRPC too (set protocol=grpc)"
        )
    return url._replace(fragment="")


def _guess_scheme(
    url: SplitResult, *, port: int, insecure: bool | None, secret: bool
) -> SplitResult:
    """Fills in a missing scheme. A guess never sends a `secret` to another host in the clear."""
    if url.scheme:
        return url
    if insecure is None:
        public = url.port is None or secret or "@" in url.netloc or bool(url.query)
        insecure = url.port != 443 and (is_loopback(url.hostname or "") or not public)
    netloc = f"{url.netloc.rstrip(':')}:{port}" if insecure and url.port is None else url.netloc
    return url._replace(scheme="http" if insecure else "https", netloc=netloc)


def _base_url(url: SplitResult) -> SplitResult:
    """Without a trailing slash, or the path of a signal."""
    return url._replace(path=_SIGNAL_PATH.sub("", url.path, count=1))


def _split_login(url: SplitResult) -> tuple[SplitResult, dict[str, str]]:
    """The URL without its user and password, and the header that stands for them."""
    login, _, place = url.netloc.rpartition("@")
    pair = unquote_to_bytes(login if ":" in login else f"{login}:")
    headers = {"authorization": f"Basic {base64.b64encode(pair).decode()}"} if login else {}
    return url._replace(netloc=place), headers


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
