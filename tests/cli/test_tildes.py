"""A tilde that names no user stays as it is, as in a shell."""


def test_in_a_database(turnlog, home):
    assert f"no file {home.root}/~src/history.db" in turnlog("runs", "--database", "~src/history.db", code=1).stderr


def test_in_a_workspace(turnlog, home):
    refused = turnlog("agents", "run", "standin", "SAY hi", "--workspace", "~src/shop", code=1)
    assert f"{home.root}/~src/shop is not a folder" in refused.stderr


def test_in_a_backups_folder(turnlog, home):
    assert turnlog.json("backup", "~monday")["database"] == f"{home.root}/~monday/turnlog.db"
