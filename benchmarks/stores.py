"""Built histories, kept for the next run.

python -m benchmarks.stores RUNS
"""

import gc
import hashlib
import shutil
import sys
from contextlib import closing
from pathlib import Path

from turnlog.model.access import LOCAL_OWNER
from turnlog.storage.open import open_store
from turnlog.storage.sql.schema import MIGRATIONS

from . import history

KEPT = Path(__file__).resolve().parents[1] / ".bench"


def _schema():
    sources = b"".join(path.read_bytes() for path in sorted((MIGRATIONS / "versions").glob("*.py")))
    return hashlib.sha256(sources).hexdigest()


def built(runs, root=KEPT):
    """The URL of a store with that many runs. One that is unfinished, or has another schema, is built anew."""
    folder = root / f"runs-{runs}"
    url, stamp = f"sqlite:///{folder / 'turnlog.db'}", folder / "schema"
    if not stamp.exists() or stamp.read_text() != _schema():
        schema = _schema()
        shutil.rmtree(folder, ignore_errors=True)
        _fill(url, runs // history.BLOCK)
        stamp.write_text(schema)
    return url


def _fill(url, blocks):
    gc.disable()  # a block is many objects and no cycle
    try:
        with closing(open_store(url)) as store:
            for done, number in enumerate(reversed(range(blocks)), 1):
                store.imports.commit(LOCAL_OWNER, "", list(history.block(number, oldest=done == 1)), [], [])
                if done % 50 == 0:
                    gc.collect()
                    print(f"built {done * history.BLOCK:,} of {blocks * history.BLOCK:,} runs", file=sys.stderr)
    finally:
        gc.enable()


if __name__ == "__main__":
    print(built(int(sys.argv[1])))
