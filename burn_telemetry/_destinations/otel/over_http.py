"""OTLP over HTTP."""

from __future__ import annotations

import contextlib
import datetime
import email.utils
import gzip
import os
import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from burn_telemetry._destinations.otel.answers import USER_AGENT, Answer, Reception, accepted
from burn_telemetry._destinations.otel.routes import Route, Signal, is_loopback

_PROTOBUF = "application/x-protobuf"
_LONGEST_ANSWER = 1 << 16
_VERDICTS = {
    **dict.fromkeys((429, 502, 503, 504), Reception.RETRY),
    **dict.fromkeys((404, 405, 501), Reception.ABSENT),
    **dict.fromkeys((401, 403), Reception.DENIED),
    400: Reception.REFUSED,
    413: Reception.TOO_LARGE,
}


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Never follows a redirect, which could lead our headers to another host."""


class HttpTransport:
    def __init__(self, signal: Signal, route: Route) -> None:
        self._route = route
        self._url = route.url.geturl()
        self._session = session = _Session()
        session.trust_env = False  # or it would add the passwords in ~/.netrc
        if not is_loopback(route.url.hostname or ""):
            session.proxies = requests.utils.get_environ_proxies(self._url)
        bundle = route.certificate or os.environ.get("REQUESTS_CA_BUNDLE")
        session.verify = str(bundle) if bundle else True
        if route.client_certificate:
            key = route.client_key or route.client_certificate
            session.cert = (str(route.client_certificate), str(key))
        session.headers.update({"user-agent": USER_AGENT, **route.headers})
        session.headers["content-type"] = _PROTOBUF
        if route.gzip:
            session.headers["content-encoding"] = "gzip"

    def send(self, body: bytes) -> Answer:
        data = gzip.compress(body, 1) if self._route.gzip else body
        timeout = self._route.timeout
        try:
            with self._session.post(self._url, data, timeout=timeout, stream=True) as response:
                return _answer(response, _content(response))
        except requests.Timeout:
            return Answer(Reception.RETRY, f"no answer in {timeout:g} s")
        except requests.RequestException as error:
            *_, cause = _causes(error)
            untrusted = isinstance(cause, ssl.SSLCertVerificationError)
            hint = " (set certificate to its authority's PEM file)" if untrusted else ""
            return Answer(Reception.UNUSABLE if untrusted else Reception.RETRY, f"{cause}{hint}")

    def release(self) -> None:
        self._session.close()


def _content(response: requests.Response) -> bytes:
    content = b""
    # The status has decided. Failing here would send again what was accepted.
    with contextlib.suppress(requests.RequestException):
        for chunk in response.iter_content(_LONGEST_ANSWER):
            content += chunk
            if len(content) >= _LONGEST_ANSWER:
                break
    return content


def _answer(response: requests.Response, content: bytes) -> Answer:
    code, kind = response.status_code, response.headers.get("content-type", "").lower()
    reason = f"HTTP {code} {response.reason or ''}".strip()
    if 200 <= code < 300:
        if "html" in kind and content:
            return Answer(
                Reception.ABSENT, f"{reason}, but with a web page: it is no OTLP receiver"
            )
        return accepted(content)
    if 300 <= code < 400:
        return Answer(
            Reception.UNUSABLE, f"{reason}{_target(response)}; redirects are not followed"
        )
    detail = "" if "html" in kind else content.decode(errors="replace").strip()
    if _PROTOBUF in kind:
        with contextlib.suppress(DecodeError):  # the raw text is shown instead
            detail = Status.FromString(content).message
    wait = retry_after(response.headers.get("retry-after", ""))
    verdict = _VERDICTS.get(code, Reception.FAILED)
    return Answer(verdict, f"{reason}: {detail}" if detail else reason, wait)


def _target(response: requests.Response) -> str:
    try:
        url = urlsplit(response.headers["location"])
    except (KeyError, ValueError):
        return ""
    return f" to {url._replace(netloc=url.netloc.rpartition('@')[2], query='').geturl()}"


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = email.utils.parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return 0.0
        utc = datetime.timezone.utc
        seconds = (
            date.replace(tzinfo=date.tzinfo or utc) - datetime.datetime.now(utc)
        ).total_seconds()
    return seconds if 0 < seconds < 1e9 else 0.0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The outer errors quote the whole URL; the innermost says what happened."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
