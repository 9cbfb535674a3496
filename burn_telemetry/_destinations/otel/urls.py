"""Endpoints as people type them. No message repeats one, as it may hold a password."""

from __future__ import annotations

import base64
import ipaddress
import re
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from burn_telemetry._model.errors import ConfigError

_SIGNAL_PATH = re.compile(r"(/v1/(metrics|logs|traces))?/*$")
# Digits alone are a port whose host was left out.
_HOST = re.compile(r"(?!\d+$)[\w.:%-]+")


def parse(label: str, text: str) -> SplitResult:
    """The parts of an endpoint, whose scheme may be missing."""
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


def with_scheme(url: SplitResult, *, port: int, insecure: bool | None, secret: bool) -> SplitResult:
    """Fills in a missing scheme. A guess never sends a `secret` to another host in the clear."""
    if url.scheme:
        return url
    if insecure is None:
        public = url.port is None or secret or "@" in url.netloc or bool(url.query)
        insecure = url.port != 443 and (is_loopback(url.hostname or "") or not public)
    netloc = f"{url.netloc.rstrip(':')}:{port}" if insecure and url.port is None else url.netloc
    return url._replace(scheme="http" if insecure else "https", netloc=netloc)


def base(url: SplitResult) -> SplitResult:
    """Without a trailing slash, or the path of a signal."""
    return url._replace(path=_SIGNAL_PATH.sub("", url.path, count=1))


def split_login(url: SplitResult) -> tuple[SplitResult, dict[str, str]]:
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
