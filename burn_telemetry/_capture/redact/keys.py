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
#: Words that make a `key` or `token` after them a credential, whatever its value.
_OWNERS = _words(
    """api access secret private auth authentication license licence encryption signing ssh
    subscription wandb hf huggingface openai anthropic claude gemini google azure aws cohere
    mistral groq kaggle comet neptune openrouter dd datadog github gitlab slack bearer oauth"""
)
#: Words that do so before `token`. Before `key` they may name an entry of a dictionary.
_HOLDERS = _words(
    """account master service app application consumer admin storage ingest ingestion together
    client hub bot"""
)
_GLUED = re.compile(
    rf"(?:{'|'.join(sorted(_OWNERS | _HOLDERS))}|refresh|session|gh|x)+(?:token|secret)s?"
    r"|(?:x|wandb|openai|aws)?(?:api|access|secret|private|auth)+keys?"
)
_GROUPS = _words("secrets credential credentials creds auth authentication cookie cookies headers")
_COUNTS = _words("num n max min nb")
#: Words before `key` that make it the name or the hash of some data.
_DATA_KEYS = _words(
    """cache sort primary foreign partition hash shard idempotency dedup object blob public pub
    rng prng random jax data dataset label group join index row sample run checkpoint"""
)
_LOGINS = _words(
    "db database sql mysql pg postgres mongo mongodb redis smtp mail user admin root proxy ftp"
)
#: Last words that make a name one about a credential, as in `api_key_file`.
_ABOUT = _words(
    """file files path dir folder name names env var variable length len size type mode policy
    required enabled prompt field header prefix count dim cmd command provider source method
    scheme target"""
)
#: Words before `token` that make it a piece of a model's input, or a unit.
_MODEL_TOKENS = _words(
    """pad padding eos bos unk unknown sep cls class mask start end stop per first last next prev
    previous special image img video audio vision text blank space newline sos eot
    eod eol eow think thinking placeholder initializer instance prefix suffix middle prompt target
    input output predicted pred top sentinel delimiter separator register query latent patch null
    empty oov word lang language answer response sample sampled generated new cost loss time by"""
)
_MARKER = re.compile(r"<.{0,40}>|\[.{0,40}\]|\W{0,4}", re.DOTALL)
_NUMBER = re.compile(r"-?\d{1,7}(?:\.\d+)?(?:e-?\d+)?")
_NOTHING = re.compile(r"(?i:null|none|true|false|\?\?\?|\*\*\*|\{\}|\[\]|''|\"\"|)")
_REFERENCE = re.compile(r"""['"]?\$\{(?:oc\.env:)?[\w.]+\}['"]?""")
_SMALL_NUMBER = re.compile(r"-?\d{1,3}|-?\d*\.\d+(?:e-?\d+)?|\de-\d+")
#: As in `loss: {secret: 0.75, cover: 1.0}`, where an image is hidden in another.
_WEIGHT = re.compile(r"\d\d?\.\d{1,4}|\de-\d\d?")
_SCHEMES = _words("basic bearer digest oauth oauth2 token anonymous default auto infer disabled")
_KEY_ALPHABET = re.compile(r"[\w.~+/=:|%-]+", re.ASCII)
_PATH = re.compile(r"[~.]{0,2}/[\w./-]*|\w+://[^@?]*|[\w./=-]+\.[a-z][a-z0-9]{1,10}")
_CHANGE = re.compile(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)")
_WEDGED_DIGITS = re.compile(r"[A-Za-z]\d+(?=[A-Za-z])")
#: Small letters that stand alone between capitals or digits, as they do in no word.
_STRAY_LETTERS = re.compile(r"(?<=[A-Z\d])[a-z]{1,2}(?=[A-Z\d])")
_UNWORDLY = re.compile(
    r"""\d{10} | (?<![^\W_])(?=[a-f]{0,12}\d)[\da-f]{12} | [a-z]{24} | [A-Z\d]{16}
        | (?i:secret|passw) | ^\w+:\S+@""",
    re.VERBOSE,
)
_LONGEST_VALUE = 400


class Secrecy(enum.IntEnum):
    """How much a key says about its value."""

    NONE = 0
    #: Any `*_key`. It is a credential only if its value is long and random, as issued keys are.
    FAINT = 1
    #: As `*_token`: a credential if its value looks like one.
    AMBIGUOUS = 2
    #: It holds credentials among other things, as `headers` does.
    GROUP = 3
    #: As `hf_token`: a credential, unless its value shows it to be a model's token.
    TOKEN = 4
    SURE = 5
    #: A `redact` rule names it.
    RULE = 6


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
    if level >= Secrecy.SURE:
        return level is Secrecy.SURE and bool(_WEIGHT.fullmatch(text))
    text = text.strip("'\"")
    if level is Secrecy.GROUP:
        return bool(_SMALL_NUMBER.fullmatch(text)) or text.lower() in _SCHEMES
    if _NUMBER.fullmatch(text) or _MARKER.fullmatch(text) or isinstance(value, float):
        return True
    if level is Secrecy.FAINT:
        return not looks_issued(text)
    return level is Secrecy.AMBIGUOUS and not looks_like_a_credential(text)


def looks_like_a_credential(text: str) -> bool:
    """Whether it is one piece that is not made of words and small numbers, as `layer_12_cls` is."""
    text = text.removeprefix("Bearer ")[:_LONGEST_VALUE]
    if len(text) < 8 or not text.isascii() or len(text.split()) > 1:
        return False
    if _PATH.fullmatch(text):  # base64 may begin with a slash too
        return "." not in text and _is_jumbled(text)
    return (
        len(_WEDGED_DIGITS.findall(text)) >= 2
        or (len(text) >= 12 and text.isalnum() and len(_CHANGE.findall(text)) >= 3)
        or _is_jumbled(text)
        or bool(_UNWORDLY.search(text))
    )


def looks_issued(text: str) -> bool:
    """Whether it is as long and random as the keys that services issue."""
    text = text[:_LONGEST_VALUE]
    has_long_part = max(map(len, re.split(r"[_./=:-]", text))) >= 12
    is_long = len(text) >= 20 and (has_long_part or _is_jumbled(text))
    return is_long and bool(_KEY_ALPHABET.fullmatch(text)) and looks_like_a_credential(text)


def _is_jumbled(text: str) -> bool:
    """Whether capitals and small letters alternate as they do in no words."""
    return len(_STRAY_LETTERS.findall(text)) >= 3 and not text.islower()


def describes_its_group(key: str) -> bool:
    """As `type` does in `auth: {type: oauth, user: ...}`."""
    return key.strip("_").lower() in _ABOUT - {"name", "names", "header", "var", "variable"}


@functools.lru_cache(4096)
def _secrecy(key: str) -> Secrecy:
    *parents, name = _SEPARATOR.split(key)
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _ABOUT or (len(words) > 1 and words[0] in _COUNTS):
        return Secrecy.NONE
    if words[-1] in _OWNERS and parents and parents[-1].lower() in ("tokens", "keys"):
        return max(Secrecy.AMBIGUOUS, _secrecy(name))  # `tokens.hf`
    if words in (["key"], ["pass"], ["pwd"], ["pw"], ["token"]) and parents:  # `wandb.key`
        words[:0] = [word.lower() for word in _WORD.findall(parents[-1])]
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if (
        last in ("secret", "authorization", "jwt", "bearer")
        or _names_a_credential(last)
        or (last in ("key", "keys") and before in _OWNERS)
        or (last in ("pass", "pwd", "pw") and before in _LOGINS)
        or (name == "urls" and parents[-1:] == ["alerts"])  # Apprise's URLs are its credentials
        or (last == "pat" and before in ("github", "gh", "gitlab", "azure"))
    ):
        return Secrecy.SURE
    pairs = list(pairwise(words))
    if any(a in _OWNERS | _HOLDERS and b == "token" for a, b in pairs) or (
        last == "tokens" and before in ("api", "access", "auth")
    ):
        return Secrecy.TOKEN
    if (
        last in _GROUPS
        or (before, last) in (("connection", "string"), ("webhook", "url"))
        or last == "webhook"
        # With a further word, as in `api_key_prod` or `password_epochs`
        or any(map(_names_a_credential, words))
        or any(a in ("api", "access", "secret", "private") and b == "key" for a, b in pairs)
    ):
        return Secrecy.GROUP
    if last == "token":
        return Secrecy.FAINT if before in _MODEL_TOKENS else Secrecy.AMBIGUOUS
    if last in ("dsn", "pass", "pw") or (last in ("key", "keys") and before in _HOLDERS):
        return Secrecy.AMBIGUOUS if before not in ("forward", "backward") else Secrecy.NONE
    return Secrecy.FAINT if last in ("key", "keys") and before not in _DATA_KEYS else Secrecy.NONE


def _names_a_credential(word: str) -> bool:
    return word.removesuffix("s").endswith(_PASSWORDS) or bool(_GLUED.fullmatch(word))
