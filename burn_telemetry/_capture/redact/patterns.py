"""Secrets that show by their form in a text. Every search here takes linear time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from burn_telemetry._capture.redact.keys import Secrecy, is_harmless, leaf, looks_issued

Span = tuple[int, int]
SecrecyOf = Callable[[str], Secrecy]

_USER_INFO = re.compile(
    r"""://(?P<user>[^\s/:@?\#\["'<>]*)
        (?: :(?P<password>
            (?: [^\s/"'<>]* | (?!\d+[/?,"'])(?:(?!://)\S)+? )
            # `@/` ends a password only where no host follows later, as in a socket's address.
            (?: @/ (?:(?!://)[^\s"'<>])*? (?=@(?!/|sha256:)) )?
        ) )?
        @(?!sha256:)""",
    re.VERBOSE,
)
_ISSUED = re.compile(
    r"""(?<![\w-])(?:
        (?:hf_|gh[pousr]_|gsk_|r8_|npm_|pplx-|dapi)(?=[a-z]{0,20}[A-Z\d])[A-Za-z0-9]{30,}
        | (?:github_pat_|glpat-|xox[abeprs]-|xapp-\d|wandb_v1_|pypi-AgE|dckr_pat_|lsv2_[ps][tk]_
            | [sr]k_(?:live|test)_|ya29\.|hvs\.|glsa_|glc_|tskey-|GOCSPX-) [\w-]{20,}
        | (?:sk|nvapi|xai|tvly)-(?=[\w-]{0,40}?(?=[a-z]{0,15}[A-Z\d])[A-Za-z0-9]{16})[\w-]{20,}
        | (?:sk|nvapi)-(?=[\w-]*[A-Z])(?=[\w-]*\d)[\w-]{32,}
        | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{30,} | SG\.[\w-]{20,}\.[\w-]{20,}
        | eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]*
    )
    | -----BEGIN[ A-Z]{1,20}PRIVATE\ KEY-----[\w\s+/=\\]*(?:-----END[ A-Z]{1,32}-----)?""",
    re.VERBOSE | re.ASCII,
)
#: Addresses that anyone can post to who has their path.
_WEBHOOK = re.compile(
    r"""://(?:
        hooks\.slack\.com/\w+/ | (?:\w{1,20}\.)?discord(?:app)?\.com/api/(?:v\d+/)?webhooks/
        | [\w-]{1,64}\.webhook\.office\.com/\w+/ | outlook\.office(?:365)?\.com/webhook/
        | api\.telegram\.org/bot | hooks\.zapier\.com/hooks/ | hc-ping\.com/
        | open\.(?:feishu\.cn|larksuite\.com)/open-apis/bot/v2/hook/
        | maker\.ifttt\.com/trigger/ | [\w.:-]{1,100}/hooks/(?=[A-Za-z0-9]{17})
    )([\w/@:%.-]{8,})""",
    re.VERBOSE | re.ASCII,
)
_WORD = r"""(?:"([^"\n]{1,400})"|'([^'\n]{1,400})'|([^\s"';&|)\]-][^\s"';&|)\]]{0,400}))"""
_FLAG = re.compile(rf"(?<![\w-])--(?!no[-_]|use[-_])([A-Za-z][\w.-]{{0,80}})[ \t]+(?={_WORD})")
#: Programs whose flag for a password does not say so.
_SHORT_FLAG = re.compile(
    rf"""\b(?: (?:sshpass|(?:docker|podman|helm\ registry)\ login)\b[^\n;&|]{{0,200}}?\ -p\ ?
        | mysql\w{{0,10}}\ (?:[^\n;&|]{{0,200}}?\ )?-p
        | (?:curl|wget)\ (?:[^\n;&|]{{0,200}}?\ )?(?:-u|--user)\ ["']?[\w.@-]{{0,80}}:
    ){_WORD}""",
    re.VERBOSE,
)
#: As in `wandb login KEY` and `huggingface_hub.login("KEY")`.
_LOGIN = re.compile(
    r"""login(?:\(\s{0,80}["']|(?: +--[\w=:/.-]{1,80}){0,4} +["']?)([\w.+/=-]{20,})"""
)
#: A name and a long word, as in `.netrc` and `aws configure set aws_secret_access_key KEY`.
_SPACED = re.compile(r"""(?<![\w.-])([\w.-]{1,80})[ \t]["']?(?=([\w~+/=-]{20,400}))""")
#: Python that gives a name its value, other than by `=`.
_DEFAULT = re.compile(
    r"""(?: (?:setdefault|getenv|putenv|get)\(\s{0,80}["']([\w.-]{1,80})["'],\s{0,80}
        | ["']--([\w-]{1,80})["'][^()]{0,200}?\bdefault\ ?=\ ?
        | \b(\w{1,80}):\ (?:str|Optional\[str\]|str\ \|\ None)[ ]=[ ]
    )(?=b?["'])""",
    re.VERBOSE,
)
_BEARER = re.compile(r"\b[Bb]earer(?: |%20)([\w.~+/=-]{8,})")
_KEY = re.compile(r"""(?<![\w.-])([\w.-]+)(?:\\?["']\]?)? ?([=:]) ?""")
_HINTS = (
    *("token", "key", "secret", "pass", "pw", "auth", "cred", "cookie", "sig", "headers", "jwt"),
    *("dsn", "webhook", "bearer", "_pat"),
)
_IN_A_QUERY = ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")
_QUOTED = re.compile(r"""b?(?:\\"([^"\\\n]*)|"((?:[^"\\\n]|\\.)*)|'((?:[^'\\\n]|\\.)*))""")
_BARE = re.compile(r"""(?i:(?:bearer|basic|token)(?: |%20))?([^\s,;&"'(){}\[\]<>]*)""")
_BARE_IN_AN_OVERRIDE = re.compile(r"(?:\$\{[\w.:]*\}|\\.|[^,}\]])*")
_STRUCTURE = re.compile(r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|[\[\]{}]""")
_PROSE = re.compile("is|or|and|to|for|with|instead|when|if|the|a|was|must|flag|option")
_OBJECTS = ("cfg.", "config.", "self.", "args.")
_TYPES = re.compile(r"str|bytes|int|bool|Any|SecretStr|[A-Z]\w*\[.*|required|optional")
#: A line of YAML, INI, TOML, a `.env` file or a shell script: its indent, key and value.
_SETTING = re.compile(
    r"""^([ \t]*(?:-[ ]|\#[ ]?)?)
        (?:(?:export[ ]|ENV[ ])?["']?([\w./-]{1,200})["']?[ ]?(?:=|:(?=\s|$)))?
        [ \t]*([^\r\n]*)""",
    re.VERBOSE | re.MULTILINE,
)
#: A variable, a comment, or the sign that a block of text follows.
_NO_LITERAL = re.compile(r"\$(?:\(|[A-Z_][A-Z_\d]*\b(?![^\s\"']))|\$\{[\w.:]+\}|#\s|[|>][+-]?\s")
_DEEPEST = 50
_COMMENT = re.compile(r"\s#")
_DIGIT, _LETTER = re.compile(r"\d"), re.compile("[A-Za-z]")


def secrets_in(text: str, secrecy_of: SecrecyOf, *, any_key: bool) -> Iterator[Span]:
    """`any_key` says that there are rules, by which a key may be secret whatever its words."""
    lowered = text.lower()
    yield from (match.span() for match in _ISSUED.finditer(text))
    if "://" in text:
        yield from url_credentials(text)
    if "bearer" in lowered:
        yield from (m.span(1) for m in _BEARER.finditer(text) if _looks_random(m[1]))
    if "login" in text:
        yield from (m.span(1) for m in _LOGIN.finditer(text) if looks_issued(m[1]))
    if " -p" in text or " -u" in text or " --user " in text:
        yield from (_word(m) for m in _SHORT_FLAG.finditer(text) if text[_word(m)[0]] != "$")
    if any_key or any(hint in lowered for hint in _HINTS):
        yield from _assigned_in_text(text, secrecy_of)
        yield from _given_to_flags(text, secrecy_of)
        yield from _given_as_defaults(text, secrecy_of)
        named = (m for m in _SPACED.finditer(text) if secrecy_of(m[1]) >= Secrecy.TOKEN)
        yield from (m.span(2) for m in named if looks_issued(m[2]))


def secrets_in_settings(text: str, secrecy_of: SecrecyOf) -> Iterator[Span]:
    """In a file of settings, where keys are for real and values need no quotes.

    It goes by lines and indents, so it also reads YAML that is half edited or a template.
    """
    above: list[tuple[int, str]] = []
    variable = ""
    for line in _SETTING.finditer(text):
        if not (line[2] or line[3]) or (not line[2] and line[1].strip().startswith("#")):
            continue
        indent = len(line[1])
        while above and above[-1][0] >= indent:
            above.pop()
        if line[2] and len(above) < _DEEPEST:
            above.append((indent, line[2]))
        key = ".".join(name for _, name in above)
        start = line.start(3)
        quoted = _QUOTED.match(text, start)
        value = _COMMENT.split(line[3])[0].rstrip()
        span = _word(quoted) if quoted else (start, start + len(value))
        # A pod's variable takes two lines: `- name: HF_TOKEN`, and then `value: ...`.
        if line[2] == "value" and variable:
            key = f"{key}.{variable}"
        variable = text[slice(*span)] if line[2] == "name" else ""
        if value.startswith(("{", "[")) and not secrecy_of(key):
            inner = secrets_in_override(value, lambda name, key=key: secrecy_of(f"{key}.{name}"))  # type: ignore[misc]
            yield from ((start + a, start + b) for a, b in inner)
        elif not _NO_LITERAL.match(text, span[0]) and not is_harmless(
            text[slice(*span)], secrecy_of(key)
        ):
            yield span


def url_credentials(text: str) -> Iterator[Span]:
    yield from (match.span(1) for match in _WEBHOOK.finditer(text))
    for match in _USER_INFO.finditer(text):
        user, password = match["user"], match["password"]
        # Over HTTP a token often stands in the user's place. Azure puts a container's name there.
        web = text.endswith(("http", "https"), 0, match.start())
        if web and (len(user) >= 20 or (not password and _looks_random(user))):
            yield match.span("user")
        if password and not is_harmless(password, Secrecy.SURE):
            yield match.span("password")


def secrets_in_override(text: str, secrecy_of: SecrecyOf) -> Iterator[Span]:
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


def _assigned_in_text(text: str, secrecy_of: SecrecyOf) -> Iterator[Span]:
    """Prose and source code use the same words, so the value must look the part too."""
    at = 0
    while key := _KEY.search(text, at):
        at, name = key.end(), leaf(key[1]).lower()
        in_query = key[2] == "=" and text.endswith(("?", "&"), 0, key.start())
        level = Secrecy.SURE if in_query and name in _IN_A_QUERY else secrecy_of(key[1])
        if not level or not (found := _QUOTED.match(text, at) or _BARE.match(text, at)):
            continue
        start, at = found.span(found.lastindex or 0)
        value = text[start:at]
        if found.re is _QUOTED:
            sure = level >= Secrecy.TOKEN
            if value.startswith("$") and _NO_LITERAL.match(value):
                continue
        elif _is_code(text, start, at):
            continue
        else:
            variable = value.lower().endswith(name)
            tight = key[0].endswith("=") and level >= Secrecy.SURE
            is_setting = level >= Secrecy.TOKEN and _is_a_line_of_yaml(text, key, at)
            is_ruled = level is Secrecy.RULE and (key[2] == ":" or bool(_DIGIT.search(value)))
            sure = ((tight or is_setting or is_ruled) and not variable) or start > found.start()
            sure = in_query or (sure and not _TYPES.fullmatch(value))
        if (sure or _looks_random(value)) and not is_harmless(value, level):
            yield start, at


def _is_code(text: str, start: int, end: int) -> bool:
    """Whether an unquoted value is a call, an attribute or a variable, and so no literal."""
    if text.startswith(("(", "["), end) or text.startswith(_OBJECTS, start):
        return True
    return text[start:end] == "$" or bool(_NO_LITERAL.match(text, start))


def _is_a_line_of_yaml(text: str, key: re.Match[str], end: int) -> bool:
    """As `db_password: one-word`, and unlike the sentence `Password: required.`"""
    before = text[max(0, key.start() - 80) : key.start()].rpartition("\n")[2]
    is_alone = not before.strip(" \t+-") and text[end : end + 1] in ("", "\n", "\r")
    return key[2] == ":" and is_alone and not key[1].istitle()


def _given_to_flags(text: str, secrecy_of: SecrecyOf) -> Iterator[Span]:
    """As in `serve --api-key VALUE`. A message such as `--api-key is missing` stays."""
    for match in _FLAG.finditer(text):
        level = max(secrecy_of(match[1]), secrecy_of(match[1].replace("-", "_")))
        value = match[match.lastindex or 0]
        is_variable = value.startswith(("$", "{", "<")) or value.replace("_", "").isupper()
        is_variable &= not _DIGIT.search(value) or not value[0].isalnum()
        if not (
            is_variable or _PROSE.fullmatch(value.lower().rstrip(".,")) or is_harmless(value, level)
        ):
            yield _word(match)


def _given_as_defaults(text: str, secrecy_of: SecrecyOf) -> Iterator[Span]:
    for match in _DEFAULT.finditer(text):
        level = secrecy_of(match[match.lastindex or 0].replace("-", "_"))
        value = _QUOTED.match(text, match.end())
        if value and not is_harmless(value[value.lastindex or 0], level):
            yield _word(value)


def _word(match: re.Match[str]) -> Span:
    """Of a pattern with a group for each way to quote, the one that matched."""
    return match.span(match.lastindex or 0)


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
