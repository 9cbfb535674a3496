"""Telling the name of a credential from the many names in machine learning that resemble one."""

from __future__ import annotations

import enum
import functools
import re
from itertools import pairwise
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SEPARATOR = re.compile(r"[./]")
_LONGEST_KEY = 200


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PASSWORDS = ("password", "passwd", "passphrase", "passcode")
_OWNERS = _words(
    """api access secret private auth authentication license licence account encryption signing
    master ssh subscription service app application consumer admin storage ingest ingestion
    wandb hf huggingface openai anthropic claude gemini google azure aws cohere mistral groq kaggle
    comet neptune openrouter together dd datadog"""
)
_GLUED = re.compile(
    rf"(?:{'|'.join(sorted(_OWNERS))}|client|refresh|session|bearer|github|gh|x)+(?:token|secret)s?"
    r"|(?:x|wandb|openai|aws)?(?:api|access|secret|private|auth)+keys?"
)
_GROUPS = _words(
    "secrets credential credentials creds auth authentication cookie cookies headers dsn webhook"
)
_LOGINS = _words("db database sql mysql pg postgres redis smtp mail user admin root proxy ftp")
#: Last words that make a name one about a credential, as in `api_key_file`.
_ABOUT = _words(
    """file files path dir folder name names env var variable length len size type mode policy
    required enabled prompt field header prefix count dim cmd command provider source"""
)
#: Words before `token` that make it a piece of a model's input, or a unit.
_MODEL_TOKENS = _words(
    """pad padding eos bos unk unknown sep cls class mask start end stop per first last next prev
    previous max min num n special image img video audio vision text blank space newline sos eot
    eod eol eow think thinking placeholder initializer instance prefix suffix middle prompt target
    input output predicted pred top sentinel delimiter separator register query latent patch null
    empty oov word lang language answer response sample sampled generated new cost loss time by"""
)
_MARKER = re.compile(r"<.{0,40}>|\[.{0,40}\]|\W{0,4}", re.DOTALL)
_NUMBER = re.compile(r"-?\d{1,7}(?:\.\d+)?(?:e-?\d+)?")
_NOTHING = re.compile(r"(?i:null|none|true|false|\?\?\?|\*\*\*|\{\}|\[\]|''|\"\"|)")
_REFERENCE = re.compile(r"""['"]?\$\{(?:oc\.env:)?[\w.]+\}['"]?""")


class Secrecy(enum.IntEnum):
    NONE = 0
    #: It holds credentials among other things, as `headers` does.
    GROUP = 1
    #: A credential, unless its value shows it to be a model's token.
    TOKEN = 2
    SURE = 3


def secrecy(key: str) -> Secrecy:
    """Of the last part of a dotted or slashed key, in any case style."""
    return _secrecy(key[-_LONGEST_KEY:])


def leaf(key: str) -> str:
    return _SEPARATOR.split(key)[-1]


def is_harmless(value: Any, level: Secrecy) -> bool:
    """Whether `value` gives nothing away, whatever its key looks like."""
    if value is None or level is Secrecy.NONE or isinstance(value, bool):
        return True
    text = str(value)
    if _NOTHING.fullmatch(text) or _REFERENCE.fullmatch(text):
        return True
    if level is Secrecy.TOKEN:
        return bool(_NUMBER.fullmatch(text) or _MARKER.fullmatch(text.strip("'\"")))
    return False


@functools.lru_cache(4096)
def _secrecy(key: str) -> Secrecy:
    *parents, name = _SEPARATOR.split(key)
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _ABOUT:
        return Secrecy.NONE
    if words in (["key"], ["pass"]) and parents:  # `wandb.key`, `db.pass`
        words[:0] = [word.lower() for word in _WORD.findall(parents[-1])]
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if (
        last in ("secret", "authorization", "jwt", "bearer")
        or any(w.removesuffix("s").endswith(_PASSWORDS) or _GLUED.fullmatch(w) for w in words)
        or any(
            a in ("api", "access", "secret", "private") and b == "key" for a, b in pairwise(words)
        )
        or (last in ("key", "keys") and before in _OWNERS)
        or (last in ("pass", "pwd", "pw") and before in _LOGINS)
        or (name == "urls" and parents[-1:] == ["alerts"])  # Apprise's URLs are its credentials
        or (last == "pat" and before in ("github", "gh", "gitlab", "azure"))
    ):
        return Secrecy.SURE
    owned = any(a in _OWNERS and b == "token" for a, b in pairwise(words))
    if owned or (last == "tokens" and before in ("api", "access", "auth")):
        return Secrecy.TOKEN
    if last == "token":
        return Secrecy.NONE if before in _MODEL_TOKENS else Secrecy.TOKEN
    if last in _GROUPS or (before, last) in (("connection", "string"), ("webhook", "url")):
        return Secrecy.GROUP
    return Secrecy.NONE
