"""What a shell command is made of, and whether it only reads. Whatever is not plainly understood counts as unsafe."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

# Quotes in which a shell expands nothing. All repeats are possessive, so that matching takes linear time.
_QUOTED = r"""'[^']*+'|"[^"\\`$!]*+\""""
_PLAIN = r"""[^\\'"`$;&|<>(){}#!\x00-\x08\x0a-\x1f]"""
_STDERR = r"[ \t]2>&1(?![^ \t\n;&|])"
_TOKEN = re.compile(rf"(?P<stderr>{_STDERR})|(?P<operator>&&|\|\|?|[;\n])|(?P<text>{_QUOTED}|{_PLAIN})|.", re.DOTALL)
# Nor a glob, which could match a file called `--pre=sh`, nor a word that starts with `~` or, for zsh, with `=`.
_LITERAL = re.compile(rf"(?:[\w ./,:@%+-]|(?<=\w)[=~]|{_QUOTED})++")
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


@dataclass(frozen=True, slots=True)
class SimpleCommand:
    """One command of a list or a pipeline, without its `2>&1`."""

    text: str
    words: Sequence[str]
    follows: str
    """The operator before it: `&&`, `||`, `|`, `;` or a line break. The first has none."""

    @property
    def is_literal(self) -> bool:
        """Whether a shell expands nothing in it."""
        return len(self.text) <= _LONGEST_READ and bool(_LITERAL.fullmatch(self.text))

    @property
    def only_reads(self) -> bool:
        return self.is_literal and _only_reads(self.words)

    @property
    def changes_folder(self) -> bool:
        return any(word in ("cd", "chdir", "pushd", "popd") for word in self.words[:2])  # as in `builtin cd`


def parse_strictly(line: str) -> list[SimpleCommand]:
    """Empty if it has a substitution, a variable, an escape, a group, a job or any redirect but `2>&1`."""
    parts: list[tuple[str, list[str]]] = [("", [])]
    for token in _TOKEN.finditer(line.strip(" \t\n")):
        if token.lastgroup is None:
            return []
        if token.lastgroup == "operator":
            parts.append((token[0], []))
        elif token.lastgroup == "text":
            parts[-1][1].append(token[0])
    texts = (("".join(pieces).strip(" \t"), follows) for follows, pieces in parts)
    commands = [SimpleCommand(text, shlex.split(text), follows) for text, follows in texts]
    return commands if all(command.words for command in commands) else []


def first_cd(commands: Sequence[SimpleCommand]) -> tuple[str | None, Sequence[SimpleCommand]]:
    """The folder of a `cd` that comes before all the other commands, and those."""
    match commands:
        case [SimpleCommand(words=["cd", folder], is_literal=True), SimpleCommand(follows="&&" | ";" | "\n"), *_]:
            if not folder.startswith(("-", "+")):
                return folder, commands[1:]
    return None, commands


def _only_reads(words: Sequence[str]) -> bool:
    """Whether it does no more than read the files that its words name, and print."""
    match words:
        case ["git", "--no-pager", *rest]:
            return rest[:1] != ["--no-pager"] and _only_reads(["git", *rest])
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
