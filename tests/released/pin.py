"""Writes this version's data. Run it through `scripts/pin-release`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import anyio

from tests.support.server import Home
from turnlog import __version__

from . import archives, printed, replies, state, surface
from .releases import DATA, checksums, save


async def pin(scratch):
    save(__version__, "server", await replies.of_server(Home(scratch / "server")))
    save(__version__, "plugin", await replies.of_plugin("memory://"))
    save(__version__, "commands", surface.commands())
    save(__version__, "printed", printed.of_commands(scratch / "printed"))
    save(__version__, "settings", surface.settings(scratch / "settings"))
    save(__version__, "routes", await surface.routes(scratch / "routes"))
    save(__version__, "python", surface.python(surface.python_names()))
    for backend in archives.BACKENDS:
        with state.empty_home(scratch / backend, backend) as home:
            (home.root / "notes.json").write_text(json.dumps(await state.write(home)))
            archives.pack(home, DATA / __version__ / f"{backend}.tar.gz")
    save(__version__, "checksums", checksums())


def main():
    folder = DATA / __version__
    if folder.exists():
        sys.exit(f"{__version__} is pinned already, in {folder}. Set the new version in turnlog/__init__.py first.")
    folder.mkdir(parents=True)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            anyio.run(pin, Path(scratch).resolve())
    except BaseException:
        shutil.rmtree(folder)
        raise
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
