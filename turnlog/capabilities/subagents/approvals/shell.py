"""What a shell command is made of, and whether it only reads. Whatever is not plainly understood counts as unsafe."""

import re
import shlex
from collections.abc import Sequence

# Quotes in which a shell expands nothing. All repeats are possessive, so that matching takes linear time.
_QUOTED = r"""'[^']*+'|"[^"\\`$!]*+\""""
_SIMPLE = re.compile(rf"""(?:[^\\'"`$;&|<>(){{}}#!\x00-\x08\x0a-\x1f]|{_QUOTED})++""")
# Nor a glob, which could match a file called `--pre=sh`, nor a word that starts with `~` or, for zsh, with `=`.
_LITERAL = rf"(?:[\w ./,:@%+-]|(?<=\w)[=~]|{_QUOTED})++"
_LITERAL_PARTS = re.compile(rf"{_LITERAL}(?:(?:&&|\|\|?|;){_LITERAL})*+")
_LONGEST_READ = 4000

_SEARCH = (
    r"--(?:line-number|ignore-case|fixed-strings|word-regexp|invert-match|only-matching|count|files-with-matches)"
    r"|--color=never"
)
_PART_OF_FILE = r"-[cn]?[+-]?\d*"
_READERS = {
    "cat": r"-[Abensv]+",
    "cut": r"-[cdf].*",
    "du": r"-[achks]+",
    "echo": r"-+|-n",
    "find": r"-(?:i?name|i?path|type|maxdepth|mindepth|size|mtime|empty|prune|not|a|and|o|or|print0?|\d+)",
    "grep": rf"-[EFHILPchilnoqrsvwx]*(?:[ABCm]\d*|e.*)?|--(?:include|exclude|exclude-dir)(?:=.*)?|{_SEARCH}",
    "head": _PART_OF_FILE,
    "ls": r"-[1AFRSadhilprst]+",
    "nl": r"-b[at]?",
    "pwd": r"-P",
    "rg": (
        rf"-[FHINPSUchilnoqsuvwx]*(?:[ABCm]\d*|[Tegt].*)?|--(?:glob|type|max-count|max-depth|context)(?:=.*)?|{_SEARCH}"
        r"|--(?:files|hidden|no-ignore|no-heading|smart-case)"
    ),
    "sort": r"-[Vfhnru]+|-k[\d,]*",
    "tail": _PART_OF_FILE,
    "wc": r"-[clmw]+",
}
"""The options allowed for each program. None of them writes, runs a program, names a file or follows links."""
_GIT_READERS = ("blame", "diff", "log", "ls-files", "rev-parse", "show", "status")
_GIT_OPTIONS = (
    r"-[bpsw]+|-[LUn]?[\d,]*|--(?:short|branch|porcelain|cached|staged|stat|numstat|name-only|name-status|check"
    r"|oneline|graph|decorate|all|no-color|others|exclude-standard|show-toplevel|abbrev-ref)"
)
_PRINTS_LINES = re.compile(r"(?:\d+(?:,(?:\d+|\$))?p;?)+")


def words_of(command: str) -> list[str] | None:
    """The words of one simple command. `None` for a list, a pipe, a substitution, a redirect or an escape."""
    return shlex.split(command) if _SIMPLE.fullmatch(command.strip(" \t\n")) else None


def literal_parts(command: str) -> list[list[str]]:
    """The words of each command of a pipeline or a list. Empty if a shell would expand or redirect anything."""
    command = command.strip(" \n")
    if len(command) > _LONGEST_READ or not _LITERAL_PARTS.fullmatch(command):
        return []
    parts = [shlex.split(part) for part in re.findall(_LITERAL, command)]
    return parts if all(parts) else []


def only_reads(words: Sequence[str]) -> bool:
    """Whether it does no more than read the files that its words name, and print."""
    match words:
        case ["git", "--no-pager", *rest]:
            return rest[:1] != ["--no-pager"] and only_reads(["git", *rest])
        case ["git", "branch", "--show-current"] | ["uniq"] | ["uniq", "-c"]:  # uniq writes to its second file
            return True
        case ["git", action, *rest] if action in _GIT_READERS:
            return _keeps_to(_GIT_OPTIONS, rest)
        case ["sed", "-n", script, *files]:
            return bool(_PRINTS_LINES.fullmatch(script)) and _keeps_to("", files)
        case [program, *rest] if program in _READERS:
            return _keeps_to(_READERS[program], rest)
    return False


def _keeps_to(options: str, words: Sequence[str]) -> bool:
    return all(word == "--" or re.fullmatch(options, word) for word in words if word.startswith("-"))
