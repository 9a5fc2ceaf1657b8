"""What a secret looks like. The rules work on UTF-8 bytes, and give byte spans.

RE2 matches in linear time, but a loop of searches need not. So no rule has an open-ended repeat that can both
run over the start of its own next match and then fail.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import re2

Span = tuple[int, int]

_WORD = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"

# The prefixes that vendors give their keys, and what follows them.
_SHAPES: dict[tuple[str, ...], str] = {
    ("tl_", "sk-", "gsk_", "xai-", "pplx-"): f"{_WORD}{{20,}}",
    ("sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"): f"{_ALNUM}{{16,}}",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_", "hf_", "shpat_", "dop_v1_", "lin_api_"): f"{_ALNUM}{{30,}}",
    ("github_pat_", "glpat-", "GOCSPX-", "tskey-", "pypi-AgE", "ya29.", "hvs."): f"{_WORD}{{20,}}",
    ("xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-"): f"{_WORD}{{10,}}",
    ("AKIA", "ASIA"): r"[A-Z0-9]{16}\b",
    ("AIza",): f"{_WORD}{{35,}}",
    ("AGE-SECRET-KEY-1",): f"{_ALNUM}{{50,}}",
    ("SG.",): rf"{_WORD}{{22}}\.{_WORD}{{40,}}",
    ("eyJ",): rf"{_ALNUM}{{10,}}\.eyJ{_WORD}{{8,}}(?:\.{_WORD}*)?",
    ("hooks.slack.com/services/", "discord.com/api/webhooks/"): "[A-Za-z0-9/_-]{24,}",
    # The headers of private keys in base64, as a kubeconfig holds them.
    tuple(
        f"LS0tLS1CRUdJTiB{kind}" for kind in ("QUklW", "SU0EgUFJJV", "FQyBQUklW", "PUEVOU1NI")
    ): "[A-Za-z0-9+/=]{40,}",
}
_PREFIXES = [prefix for prefixes in _SHAPES for prefix in prefixes]
_SHAPE = "|".join(f"(?:{'|'.join(map(re.escape, prefixes))}){rest}" for prefixes, rest in _SHAPES.items())
# A word also starts after an escaped line break, and after a terminal's colour code.
_WORD_START = r"(?:\b|\\[nrt]|\[[0-9;]*m)"

_NAME = (
    "(?:pass(?:word|wd|phrase)|secret|token|credentials?"
    "|(?:api|secret|access|private|signing|encryption|account|master)[_-]?key|secret_key_base"
    "|(?:db|database|mysql|redis|smtp|mail|ftp|admin|root|user)[_-]?(?:pass|pwd))"
)
_ASSIGNS = r"""(?:\\?["'])?\]? {0,40}(?::=|=>|[:=])[ \t]{0,40}"""
_BARE = r"""[^\s"'`,;&()\[\]{}<>\\]"""
_FIELD = (
    rf"(?i)((?:page|next|continuation|progress)[_-]?token|{_NAME})({_ASSIGNS})"
    rf"""(?:\\"([^"\\\n]+)|"((?:[^"\\\n]|\\.)+)|'((?:[^'\\\n]|\\.)+)|({_BARE}+))"""
)

# What announces a secret, the secret, and what must follow it.
_IN_URLS = (
    (r"""://[^\s/:@"'\\]*:""", r"""[^\s/"'\\{$<%][^\s/"'\\]*|%[0-9A-F][^\s/"'\\]*""", "@"),
    ("://", f"{_ALNUM}{{32,}}", "@"),
)
_ANNOUNCED = (
    (f"{_NAME.upper()}=", r"""[^\s"'`\\$<{%=][^\s"'`\\]{3,}""", ""),
    (rf"(?i:--(?:[a-z]+-)?{_NAME} )", r"""[^\s"'`\\$<{\[A-Z-][^\s"'`\\]{5,}|[A-Z]+[a-z0-9][^\s"'`\\]{4,}""", ""),
    (rf"""(?i:authorization{_ASSIGNS}\\?["']?(?:bearer|basic|token) )""", "[A-Za-z0-9._~+/=-]{8,}", ""),
    ("Bearer ", "[A-Za-z0-9._~+/=-]{24,}", ""),
    (rf"(?i:cookie: ){_WORD}+=", r"""[^\s"'\\$<{][^\r\n"'\\]{7,}""", ""),
    (r"""_KEY=\\?["']?""", f"{_ALNUM}{{20,}}[A-Za-z0-9+/=_-]*", ""),
    (r""" (?:-u|--user) \\?["']?[A-Za-z][^\s:"'\\]*:""", r"""[a-z]+[A-Z0-9][^\s"'\\]*|[A-Z0-9][^\s"'\\]{5,}""", ""),
    ("[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=", "[A-Za-z0-9%+/=]{24,}", ""),
    (";P(?:wd|WD)=", r"""[^\s;"'\\$<{%/][^\s;"'\\]{3,}""", ""),
    ("<[Pp]assword>", r"""[^\s"'\\$<{][^\s"'\\<]{3,}""", "</"),
    ("(?:PASSWORD|IDENTIFIED BY) '", r"""[^\s"'\\$<{%][^\s"'\\]{3,}""", ""),
)

_KEY_HEADER = "-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Between a key's lines may lie quotes, line numbers or a diff's signs, but no words.
_KEY_GAP = r"(?:[^A-Za-z]|\\[nr]|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,60})+"
_KEY_BODY = rf"(?:(?:{_KEY_GAP})?[A-Za-z0-9+/=]{{16,}})*(?:(?:{_KEY_GAP}[A-Za-z0-9+/=]+){{0,2}}{_KEY_GAP}-END )?"
_KEY_LINE = re.compile(rb"\\[nr]|END $|([A-Za-z0-9/][A-Za-z0-9+/=]*)")
_KEY_SLACK = 160

_SECRET_KEY = re.compile(rf"(?i)(?:{_NAME}|authorization|cookie|^pwd|^pass)$")
_PAGING_KEY = re.compile(r"(?i)(?:page|next|continuation|progress)[_-]?token$")
_NOT_A_VALUE = re.compile(rb"[\s$<{%*),.:=]|(?i:none|null|true|false|string|number|boolean|object|required|optional)$")
_WORDS = re.compile(rb"[a-z]{1,14}(?:[_-][a-z]{1,14})+|sk-[0-9]{1,6}(?:-[a-z]{1,14}){3,}")
# What follows a secret's name without being one: a path, a URL's port and query, a placeholder, prose, fetch's modes.
_ORDINARY = re.compile(
    rb"[.~]{0,2}(?:(?:/[a-z0-9_.-]+){2,}|/[\w./-]+\.[a-z]{2,4})|[0-9]{2,5}\?\w+=.*|(?i:your[_-][a-z_-]+)"
    rb"|(?:option|argument|parameter|instead)[,.]?|include|omit|same-origin"
)
_LABEL = re.compile(rb"[A-Z][a-z ]*[.:]?")
_CODE = re.compile(
    rb"[A-Za-z_.-]+[0-9]{0,3}\??[._][A-Za-z0-9_.?]*:?|[A-Za-z0-9_.]+(?:Token|Key)|[A-Za-z_-]+:?|0x[0-9A-Fa-f]{1,8}"
    rb"|\w+(?:::\w+)+|Uint8Array|(?:this|process|props|config)\.[\w.?]+!"
)
_LONGEST_NAME = 120  # it also bounds the time of `_CODE`, which is no RE2 pattern
_SECRET_WORD = re.compile(r"(?i)(?:^|_)(?:KEYS?|TOKENS|SECRETS?|PASS|PAT|AUTH|DSN)(?:_\d+)?$|TOKEN_|SECRET_|PASSWORD")
# Switches and counts, as in USE_AUTH=enabled and MAX_TOKENS=100000. Their values would be removed from all text.
_SETTING = re.compile(
    r"(?i)\w*=(?:enabled|disabled|required|optional|default|bearer|oauth2)|\w*TOKEN(?:S|_\w+)=\d{1,8}"
)


def compile_pattern(pattern: str) -> Any:
    """Raises `re2.error`, and unlike RE2's default writes nothing to stderr."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


class _Rules:
    def __init__(self) -> None:
        # Looser than every rule, also on text inside a JSON string: most text is cleared by this one scan.
        self.hint = compile_pattern(
            rf"""{_SHAPE}|(?i:(?:{_NAME}|authorization|cookie|"pwd|"pass)(?:[\\"'\] ]*[:=]|")|--(?:[a-z]+-)?{_NAME} )"""
            r"|://[^\s/]*@|Bearer |PRIVATE KEY|_KEY=| (?:-u|--user) \S*:|sig=|-Signature=|;P(?:wd|WD)=|assword>"
            r"|PASSWORD '|IDENTIFIED BY '"
        )
        self.shape = compile_pattern(f"{_WORD_START}({_SHAPE})")
        self.field = compile_pattern(_FIELD)
        announced = (f"{lead}({secret}){end}" for lead, secret, end in (*_IN_URLS, *_ANNOUNCED))
        self.announced = compile_pattern("|".join(announced))
        self.key_header = compile_pattern(_KEY_HEADER)
        self.key_body = compile_pattern(_KEY_BODY)  # apart, since RE2 is far slower when it must capture
        beginnings = sorted({re.escape(prefix[:size]) for prefix in _PREFIXES for size in range(1, len(prefix))})
        self.unfinished = compile_pattern(
            rf"(?:{_WORD_START}((?:{'|'.join(map(re.escape, _PREFIXES))})[A-Za-z0-9_./+=-]*|{'|'.join(beginnings)})"
            rf"""|(?i:{_NAME}){_ASSIGNS}("(?:[^"\\\n]|\\.)*\\?|'(?:[^'\\\n]|\\.)*\\?|\\"[^"\\\n]*|[^\s"']+)"""
            rf"""|(?i:cookie: ){_WORD}+=([^\r\n"'\\]*)"""
            rf"""|(?:{"|".join(lead for lead, _, _ in _ANNOUNCED)})([^\s"'\\]*)"""
            r"""|://([^\s/"'\\]*))\z"""
        )


_rules = cache(_Rules)


def may_hold_secret(data: bytes) -> bool:
    """False only if no rule can match it, nor any key or string in it when it is JSON."""
    return _rules().hint.search(data) is not None


def names_secret(key: str) -> bool:
    """Whether a field with this name holds a secret, whatever its value looks like."""
    ending = key[-40:]
    return bool(_SECRET_KEY.search(ending)) and not _PAGING_KEY.search(ending)


def find_secrets(data: bytes) -> Iterator[Span]:
    """The spans of all secrets, in no order. They may overlap."""
    if not may_hold_secret(data):
        return
    rules = _rules()
    for match in rules.shape.finditer(data):
        if not _WORDS.fullmatch(match[1]):
            yield match.span(1)
    for match in rules.announced.finditer(data):
        if not _ORDINARY.fullmatch(match[match.lastindex]):
            yield match.span(match.lastindex)
    for match in rules.field.finditer(data):
        start, end = match.span(match.lastindex)
        if _is_secret_value(match[1], match[2], data[start:end], quoted=match.lastindex < 6, then=data[end : end + 1]):
            yield start, end
    # Line by line, so that a diff or a numbered listing keeps its shape.
    for header in rules.key_header.finditer(data):
        for line in _KEY_LINE.finditer(data, *rules.key_body.match(data, header.end()).span()):
            if line[1] and not line[1].isdigit():
                yield line.span(1)


def _is_secret_value(name: bytes, sign: bytes, value: bytes, *, quoted: bool, then: bytes) -> bool:
    """Tell `password: hunter2` from `password: str` and `token = next(tokens)`."""
    if _NOT_A_VALUE.match(value) or _ORDINARY.fullmatch(value) or _PAGING_KEY.search(name.decode()):
        return False
    token = name.lower() == b"token"  # as often a parser's word as a credential
    if quoted:
        if _LABEL.fullmatch(value) and name.lower() in value.lower().split():  # such as "Enter your password"
            return False
        return len(value) >= 8 and b" " not in value if token else len(value) >= 4
    if then in (b"(", b"[") or len(value) < (8 if token else 6):
        return False
    if len(value) > _LONGEST_NAME or not _CODE.fullmatch(value):
        return True
    plain_word = value.replace(b"-", b"").isalpha() and value.islower() and value != name.lower()
    return plain_word and not token and b" =" not in sign and then not in (b",", b")")


def unfinished_from(data: bytes) -> int:
    """Where the text begins that more text could still turn into a secret, or into more of one."""
    rules = _rules()
    match = rules.unfinished.search(data)
    start: int = match.start(match.lastindex) if match else len(data)
    if (last := data.rfind(b"-----BEGIN ")) >= 0 and (header := rules.key_header.match(data, last)):
        body = rules.key_body.match(data, header.end())
        if not body[0].endswith(b"END ") and len(data) - body.end() < _KEY_SLACK:
            return min(start, int(body.start()))
    return start


def secrets_given(environment: Mapping[str, str], command: Sequence[str]) -> Iterator[str]:
    """The secrets that a program is started with, so that they are also known where it prints them bare.

    They are the values of secret-named variables, and whatever looks like a secret in any other, or in the command.
    """
    for name, value in environment.items():
        named = name != "PWD" and (names_secret(name) or _SECRET_WORD.search(name))
        # The path of a key's file is no secret.
        if named and not (_SETTING.fullmatch(f"{name}={value}") or os.path.exists(value)):  # noqa: PTH110
            yield value
    for text in (*environment.values(), " ".join(command)):
        data = text.encode(errors="replace")
        yield from (data[start:end].decode(errors="replace") for start, end in find_secrets(data))
