import pytest

from turnlog.model.errors import TurnlogError
from turnlog.server.settings import load_settings
from turnlog.server.wiring.delegation import agents_config, retention_of, workspaces_of
from turnlog.server.wiring.stores import redactor_of
from turnlog.storage.open import sqlite_path


def load(folder, text, *, environment=(), **flags):
    (folder / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(environment={"TURNLOG_HOME": str(folder), **dict(environment)}, **flags)


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path):
    text = 'port = 1\nmax_running = 1\nmachine = "file"'
    variables = {"TURNLOG_PORT": "2", "TURNLOG_MAX_RUNNING": "2", "TURNLOG_NOTIFY": '["a", "b c"]'}
    settings = load(tmp_path, text, environment=variables, port=3, host=None)
    assert (settings.port, settings.max_running, settings.machine, settings.notify) == (3, 2, "file", ("a", "b c"))
    assert settings.base_url == "http://127.0.0.1:3"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = '[workspaces."café"]\r\npath = "src"\r\nmax_access = "Full"\r\nallow = "pytest *"\r\n'
    workspace = load(tmp_path, text.encode(encoding)).workspaces["café"]
    assert (workspace.path, workspace.max_access, workspace.allow) == (tmp_path / "src", "full", ("pytest *",))


@pytest.mark.parametrize("typed", ["https://Desk.example.com/", "https://desk.example.com:443/mcp"])
def test_the_public_url_is_an_origin(tmp_path, typed):
    assert load(tmp_path, "", public_url=typed).base_url == "https://desk.example.com"


def test_a_pasted_url_stands_for_its_host(tmp_path):
    settings = load(tmp_path, 'allowed_hosts = "http://Box.lan:7878/"\nallowed_redirect_hosts = ["myapp://back/cb"]')
    assert (settings.allowed_hosts, settings.allowed_redirect_hosts) == (("box.lan:7878",), ("myapp://back",))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_runing = 2", "Did you mean 'max_running'"),
        ("max_running = 0", "`max_running`: it must be greater"),
        ("port = ", "not valid TOML"),
        ("port =\u00a01", "no-break space"),
        ("\r\nmachine = “desk”", "left double quotation mark"),
        ('owner_password = "x"', "never read from a file"),
        ('path = "x"', "belongs under a [workspaces.NAME]"),
        ('[workspaces.a]\npath = "x"\nport = 1', "`port` belongs at the top"),
        ('[workspaces.a]\npath = "x"\nmax_acess = "full"', "Did you mean 'max_access'"),
        ("[workspaces.a]\n", "`workspaces.a.path`: this key is required"),
        ('[workspaces.a]\npath = ""', "`workspaces.a.path`: give a folder"),
        ('[workspaces]\na = "x"', "write [workspaces.a]"),
        ('[workspaces."a@b"]\npath = "x"', "cannot be a name"),
        ('[workspaces.a]\npath = "x"\nallow = ["a \'"]', "no command pattern"),
        ("[providers.claud]", "Did you mean 'claude'"),
        ('[providers.goose]\nprotocol = "acp"', "needs its `command`"),
        ('public_url = "http://desk.example.com"', "needs https"),
        ('public_url = "https://日本.example"', "in ASCII"),
        ('public_url = "https://:secret@desk.example.com"', "give the address"),
        ('public_url = "https://desk.example.com:99999"', "give the address"),
        ('allowed_hosts = ["*.example.com"]', "no host name"),
        ('allowed_redirect_hosts = ["["]', "no host name"),
        ('timezone = "Mars/Olympus"', "no time zone"),
        ('retention = "soon"', "`retention`"),
        ('redact = ["("]', "`redact`"),
        (b"machine = '\xe9'", "not UTF-8"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, text, words):
    with pytest.raises(TurnlogError) as raised:
        settings = load(tmp_path, text)
        agents_config(settings), retention_of(settings), redactor_of(settings)
    message = raised.value.message
    assert (message.startswith(str(tmp_path / "config.toml")), words in message, "\n" in message) == (True, True, False)


def test_an_error_in_a_variable_or_a_flag_names_that(tmp_path):
    with pytest.raises(TurnlogError, match=r"^TURNLOG_PORT: "):
        load(tmp_path, "", environment={"TURNLOG_PORT": "x"})
    with pytest.raises(TurnlogError, match=r"^--public-url: "):
        load(tmp_path, "", public_url="desk")


def test_a_tilde_that_names_no_user_stays_as_it_is_as_in_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TurnlogError, match=r"^--workspace: .*/~src/shop is not a folder"):
        workspaces_of(load(tmp_path, "", workspaces=["~src/shop"]))
    assert load_settings(environment={"TURNLOG_HOME": "~src"}).homes.state == tmp_path / "~src"
    assert sqlite_path("sqlite:///~src/history.db") == tmp_path / "~src/history.db"


@pytest.mark.parametrize(("typed", "meant"), [("a.db", "a.db"), ("~a.db", "~a.db"), ("~/a.db", "home/a.db")])
def test_a_database_in_the_file_is_the_same_wherever_turnlog_is_started(tmp_path, monkeypatch, typed, meant):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert sqlite_path(load(tmp_path, f'database_url = "sqlite:///{typed}"').store_url) == tmp_path / meant


def test_workspaces_come_from_tables_flags_and_roots_and_never_share_a_name(tmp_path):
    for folder in ("src/shop/.git", "src/blog/.git", "src/notes", "old/blog"):
        (tmp_path / folder).mkdir(parents=True)
    text = 'workspace_roots = ["src"]\n[workspaces.store]\npath = "src/shop"'
    found = workspaces_of(load(tmp_path, text, workspaces=[tmp_path / "old/blog", tmp_path / "src/shop"]))
    paths = {name: str(workspace.path.relative_to(tmp_path)) for name, workspace in found.items()}
    assert paths == {"store": "src/shop", "blog": "old/blog", "src-blog": "src/blog"}
