"""Redaction's false positives and speed, on text that holds no real secret.

The code is Python's standard library and the installed packages, without their tests. Every line that changes
counts as a false positive, so example passwords in documentation do too. `--verbose` shows them.
"""

import base64
import hashlib
import itertools
import random
import sys
import sysconfig
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from turnlog.capabilities.history.redaction.redactor import Redactor, storable

from .figures import MB, Figure

SUFFIXES = {".py", ".pyi", ".js", ".ts", ".h", ".md", ".toml", ".yaml", ".yml", ".json", ".sh"}
PASSED_OVER = {"test", "tests", "idle_test", "site-packages"}


def code(folders: Iterable[Path]) -> Iterator[str]:
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.suffix in SUFFIXES and path.is_file() and not PASSED_OVER & set(path.relative_to(folder).parts):
                yield storable(path.read_text(errors="replace"))


def hashes(count: int) -> Iterator[str]:
    chance = random.Random(0)
    for _ in range(count):
        seed = chance.randbytes(16)
        sha256, sha512 = hashlib.sha256(seed).digest(), hashlib.sha512(seed).digest()
        yield (
            f"commit {hashlib.sha1(seed).hexdigest()}\n"
            f"sha256:{sha256.hex()}\n"
            f"id={uuid.UUID(bytes=seed)}\n"
            f'"integrity": "sha512-{base64.b64encode(sha512).decode()}"\n'
            f"sha256={base64.urlsafe_b64encode(sha256).decode().rstrip('=')}\n"
        )


def measure(name: str, texts: Iterable[str], *, show: bool) -> Iterator[Figure]:
    redactor = Redactor()
    lines = changed = size = 0
    seconds = 0.0
    for text in texts:
        began = time.process_time()
        redacted = redactor.text(text)
        seconds += time.process_time() - began
        lines += text.count("\n")
        size += len(text)
        if redacted != text:
            for before, after in zip(text.split("\n"), redacted.split("\n"), strict=True):
                changed += before != after
                if show and before != after:
                    print(f"  {after.strip()[:100]!r} <- {before.strip()[:100]!r}", file=sys.stderr)
    yield Figure(f"Redaction of {lines:,} lines of {name}: lines changed", changed, "")
    yield Figure(f"Redaction of {name}: speed", size / MB / seconds, "MB/s")


def figures(bench):
    folders = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    yield from measure("code", itertools.islice(code(folders), bench.size.files), show=bench.verbose)
    yield from measure("hashes", hashes(bench.size.files), show=bench.verbose)
