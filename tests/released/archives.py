"""A user's folders, packed so that they can be unpacked anywhere and at any time.

Stored paths are absolute and tokens expire. So in an archive every path begins with `NEUTRAL`, and expiry times
count from the moment of packing. Unpacking undoes both, in the release's own schema, before turnlog sees anything.
"""

import re
import socket
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

from tests.support import postgres
from tests.support.agents import ROOT
from turnlog.model.clock import wall_clock

NEUTRAL = "/home/user/pinned"
BACKENDS = ("sqlite", "postgresql")
_DUMP = "dump.sql"
_NEWER_SYNTAX = re.compile(rb"^(\\(un)?restrict |SET transaction_timeout ).*\n", re.MULTILINE)
"""What `pg_dump` writes that the oldest supported `psql` or server would refuse."""
_TEXT_COLUMNS = """
    SELECT tables.name, columns.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND columns.type = 'TEXT'
"""


def pack(home, archive):
    """It changes the home's files, so the home is of no use afterwards."""
    (home.state / "config.toml").unlink()  # it names this Python, and a `Home` writes its own
    _shift_expiry(home, -wall_clock())
    if url := home.config.get("database_url"):
        dump = _postgres("pg_dump", url, "--no-owner", "--no-privileges", "--encoding=UTF8")
        (home.root / _DUMP).write_bytes(_NEWER_SYNTAX.sub(b"", dump))
    _relocate(home.root, str(home.root), NEUTRAL)
    for path in _files(home.root):
        _check_neutral(path, home.root)
    with tarfile.open(archive, "w:gz") as packed:
        packed.add(home.root, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


def unpack(archive, home):
    """With a `database_url` in the home's settings, that database must be empty."""
    with tarfile.open(archive) as packed:
        packed.extractall(home.root, filter="tar")
    _relocate(home.root, NEUTRAL, str(home.root))
    if url := home.config.get("database_url"):
        _postgres("psql", url, "--no-psqlrc", "--set=ON_ERROR_STOP=1", "-1", "--file", home.root / _DUMP)
    _shift_expiry(home, wall_clock())


def _files(root):
    return [path for path in root.rglob("*") if path.is_file()]


def _relocate(root, old, new):
    for path in _files(root):
        if path.suffix == ".db":
            with closing(sqlite3.connect(path, isolation_level=None)) as database:
                for table, column in database.execute(_TEXT_COLUMNS).fetchall():
                    change = f'UPDATE {table} SET "{column}" = replace("{column}", :old, :new)'
                    database.execute(f'{change} WHERE instr("{column}", :old)', {"old": old, "new": new})
                database.execute("VACUUM")
        elif old.encode() in (data := path.read_bytes()):
            # Their sizes are stored apart, and would no longer be true.
            assert "turnlog.db-files" not in path.parts, f"{path} holds an absolute path"
            path.write_bytes(data.replace(old.encode(), new.encode()))


def _check_neutral(path, root):
    data = path.read_bytes()
    for word in map(str.encode, (str(root.parent), str(ROOT), sys.prefix, f"@{socket.gethostname()}")):
        assert word not in data and word.hex().encode() not in data, f"{path} names {word.decode()}"


def _shift_expiry(home, milliseconds):
    sql = f"UPDATE turnlog_credentials SET expires_at = expires_at + {milliseconds}"
    if url := home.config.get("database_url"):
        _postgres("psql", url, "--no-psqlrc", "--command", sql)
    else:
        with closing(sqlite3.connect(home.state / "turnlog.db", isolation_level=None)) as database:
            database.execute(sql)


def _postgres(program, url, *arguments):
    command = [postgres.find_programs() / program, "--dbname", url, *arguments]
    done = subprocess.run(command, capture_output=True, env={"LANG": "C"})
    assert done.returncode == 0, done.stderr
    return done.stdout
