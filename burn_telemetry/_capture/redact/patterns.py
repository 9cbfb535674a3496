"""Secrets that show by their form in a text. Every search here takes linear time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from burn_telemetry._capture.redact.keys import Secrecy, is_harmless, leaf, secrecy

Span = tuple[int, int]

_USER_INFO = re.compile(
    r"""://(?P<user>[^\s/:@?\#\["'<>]*)
        (?: :(?P<password> [^\s/"'<>]* | (?!\d+[/?,"'])(?:(?!://)\S)+? ) )?
        @(?!sha256:)""",
    re.VERBOSE,
)
_ISSUED = re.compile(
    r"""(?<![\w-])(?:
        (?:hf_|gh[pousr]_)[A-Za-z0-9]{30,} | (?:github_pat_|glpat-|xox[abpr]-|wandb_v1_)[\w-]{20,}
        | sk-(?=[\w-]*[A-Z])(?=[\w-]*\d)[\w-]{32,} | (?:AKIA|ASIA)[A-Z0-9]{16}\b
        | eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]*
    )
    | -----BEGIN[ A-Z]{1,20}PRIVATE\ KEY-----[\w\s+/=\\]*(?:-----END[ A-Z]{1,32}-----)?""",
    re.VERBOSE | re.ASCII,
)
_ISSUERS = ("hf_", "gh", "glpat-", "xox", "wandb_", "sk-", "akia", "asia", "eyj", "-----")
_BEARER = re.compile(r"\b[Bb]earer(?: |%20)([\w.~+/=-]{8,})")
_KEY = re.compile(r"""(?<![\w.-])([\w.-]+)(?:\\?["'])? ?([=:]) ?""")
_HINTS = ("token", "key", "secret", "pass", "pw", "auth", "cred", "cookie", "sig", "headers", "jwt")
_IN_A_QUERY = ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")
_QUOTED = re.compile(r"""b?(?:\\"([^"\\\n]*)|"((?:[^"\\\n]|\\.)*)|'((?:[^'\\\n]|\\.)*))""")
_BARE = re.compile(r"""(?i:(?:bearer|basic|token)(?: |%20))?([^\s,;&"'(){}\[\]<>]*)""")
_BARE_IN_AN_OVERRIDE = re.compile(r"(?:\$\{[\w.:]*\}|\\.|[^,}\]])*")
_STRUCTURE = re.compile(r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|[\[\]{}]""")
_OBJECTS = ("cfg.", "config.", "self.", "args.")
_DIGIT, _LETTER = re.compile(r"\d"), re.compile("[A-Za-z]")


def secrets_in(text: str) -> Iterator[Span]:
    lowered = text.lower()
    if "://" in text and "@" in text:
        yield from url_credentials(text)
    if any(issuer in lowered for issuer in _ISSUERS):
        yield from (match.span() for match in _ISSUED.finditer(text))
    if "bearer" in lowered:
        yield from (m.span(1) for m in _BEARER.finditer(text) if _looks_random(m[1]))
    if ("=" in text or ":" in text) and any(hint in lowered for hint in _HINTS):
        yield from _assigned_in_text(text)


def url_credentials(text: str) -> Iterator[Span]:
    for match in _USER_INFO.finditer(text):
        user, password = match["user"], match["password"]
        # Over HTTP a token often stands in the user's place. Azure puts a container's name there.
        web = text.endswith(("http", "https"), 0, match.start())
        if web and (len(user) >= 20 or (not password and _looks_random(user))):
            yield match.span("user")
        if password and not is_harmless(password, Secrecy.SURE):
            yield match.span("password")


def secrets_in_override(text: str, secrecy_of: Callable[[str], Secrecy]) -> Iterator[Span]:
    """Within the value of an override, such as `{db: {password: x}}`, where keys are for real."""
    at = 0
    while key := _KEY.search(text, at):
        at = key.end()
        if level := secrecy_of(key[1]):
            if text.startswith(("{", "["), at):
                start, at = at, _closed(text, at)
            else:
                value = _QUOTED.match(text, at) or _BARE_IN_AN_OVERRIDE.match(text, at)
                start, at = value.span(value.lastindex or 0) if value else (at, at)
            if not is_harmless(text[start:at].strip(), level):
                yield start, at


def _assigned_in_text(text: str) -> Iterator[Span]:
    """Prose and source code use the same words, so the value must look the part too."""
    at = 0
    while key := _KEY.search(text, at):
        at, name = key.end(), leaf(key[1]).lower()
        in_query = key[2] == "=" and text.endswith(("?", "&"), 0, key.start())
        level = Secrecy.SURE if in_query and name in _IN_A_QUERY else secrecy(key[1])
        if not level or not (found := _QUOTED.match(text, at) or _BARE.match(text, at)):
            continue
        start, at = found.span(found.lastindex or 0)
        value = text[start:at]
        if found.re is _QUOTED:
            sure = level is Secrecy.SURE
        elif text.startswith(("(", "["), at) or value.startswith(_OBJECTS) or value == "$":  # code
            continue
        else:
            variable = value.lower().endswith(name)
            tight = key[0].endswith("=") and level is Secrecy.SURE
            sure = in_query or (tight and not variable) or start > found.start()
        if (sure or _looks_random(value)) and not is_harmless(value, level):
            yield start, at


def _looks_random(value: str) -> bool:
    if len(value) >= 24 and not any(mark in value for mark in " ._"):
        return True
    return len(value) >= 6 and bool(_DIGIT.search(value) and _LETTER.search(value))


def _closed(text: str, start: int) -> int:
    """Where the bracket at `start` is closed."""
    depth = 0
    for match in _STRUCTURE.finditer(text, start):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if not depth:
            return match.end()
    return len(text)
