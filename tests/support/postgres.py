"""A real PostgreSQL in a scratch folder, on loopback.

    with postgres.shared().database() as url: ...     a new database, on one server for this whole process
    with postgres.Server() as server: ...             a server of the test's own, to `stop`, `start` or `restart`

Its collation sorts `a` before `B`, so a query that leans on the database's order fails here.
"""

import atexit
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OLDEST = 15
USER, PASSWORD = "turnlog", "scratch-Pa55word"
_SETTINGS = ("shared_buffers=32MB", "unix_socket_directories=")
_HASTY = ("fsync=off", "full_page_writes=off")
# Stops the server when its stdin closes, so not even a killed test run leaves one behind.
_KEEPER = 'exec 3<&0; "$@" & server=$!; (read -r _ <&3; kill -INT $server) & wait $server'


def find_programs():
    """The folder with `postgres` and `initdb`, or `None`."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), ROOT / ".tools/postgres/bin/initdb"]
    for initdb in (*found, Path(shutil.which("initdb") or found[-1]).resolve()):
        if initdb.exists():
            version = subprocess.run([initdb, "--version"], capture_output=True, text=True).stdout.split()
            if version and int(version[2].split(".")[0]) >= OLDEST:
                return initdb.parent
    return None


class Server:
    def __init__(self, *, durable=False):
        self._settings = _SETTINGS if durable else _SETTINGS + _HASTY
        self._programs = find_programs()
        if self._programs is None:
            raise RuntimeError(f"The tests need PostgreSQL {OLDEST} or later. Run scripts/install-postgres.")
        self.folder = Path(tempfile.mkdtemp(prefix="turnlog-postgres-", dir="/tmp"))
        self._options = {"cwd": self.folder, "env": {"LANG": "C", "PATH": os.defpath}}
        self._names = itertools.count()
        self._process = None
        self._has_template = False
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        command = [self._programs / "initdb", "-D", "data", "-U", USER, "--pwfile=password", "--auth=password"]
        command += ["-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US", "--no-sync"]
        try:
            made = subprocess.run(command, capture_output=True, text=True, **self._options)
            assert made.returncode == 0, made.stderr
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, name="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port)]
        command += [f"--{setting}" for setting in self._settings]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _KEEPER, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )
        import psycopg

        deadline = time.monotonic() + 120
        while True:
            try:
                return self.run("SELECT 1")
            except psycopg.OperationalError:
                assert self._process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
                time.sleep(0.05)

    def stop(self):
        """A fast shutdown: connections are cut, and open transactions are rolled back."""
        if self._process:
            self._process.stdin.close()
            self._process.wait(120)
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def run(self, sql, name="postgres"):
        import psycopg

        with psycopg.connect(self.url(name), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def database(self, *, migrated=True):
        """The URL of a new database: a copy of one that has turnlog's tables, or an empty one."""
        if migrated and not self._has_template:
            from turnlog.storage.open import open_store

            self.run("CREATE DATABASE migrated")
            open_store(self.url("migrated")).close()
            self._has_template = True
        name = f"test_{next(self._names)}"
        self.run(f"CREATE DATABASE {name} TEMPLATE {'migrated' if migrated else 'template0'}")
        try:
            yield self.url(name)
        finally:
            if self._process:
                self.run(f"DROP DATABASE {name} WITH (FORCE)")


@cache
def shared():
    server = Server().__enter__()
    atexit.register(server.__exit__)
    return server
