import json
import random
from base64 import b64encode
from dataclasses import dataclass
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.capabilities.history.asking import refused
from turnlog.capabilities.history.redaction.redactor import Redactor, storable
from turnlog.model.rewriting import MARK, rewritten_arguments

plain = Redactor()
BODY = "Zq8Xw2Lm4Rt6Yp0Bn3Vc5Hj7Kd9Fs1Ga2Ue4Io6"
KEY_LINES = [f"MIIE{BODY}{line}abcdefghijklmnopqrs" for line in range(4)] + ["Zm9vYg=="]
PRIVATE_KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])

PREFIXES = ["tl_at_", "sk-ant-api03-", "sk-proj-", "sk_live_", "ghp_", "github_pat_", "glpat-", "xoxb-", "AIza", "hf_"]
TOKENS = [
    *(prefix + BODY for prefix in PREFIXES),
    "tl_pw_" + "abcdefghij" * 2,
    "ghp_" + "a" * 36,
    "AKIA" + "IOSFODNN7EXAMPLE",
    "discord.com/api/webhooks/1234567890/" + BODY,
    *(b64encode(PRIVATE_KEY.replace("RSA ", kind).encode()).decode() for kind in ("", "RSA ", "EC ", "OPENSSH ")),
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl",
]
ANNOUNCED = [
    ("postgresql://app:{}@db/shop", "p@ss:w0rd"),
    ("redis://:{}@cache", "hunter"),
    ("export DB_PASSWORD={}", "mysecretpassword"),
    ("GITHUB_TOKEN={} make", "a&b(c)d"),
    ("aws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
    ('{{"password": "{}"}}', 'two words \\" and a quote'),
    ('{{\\"apiKey\\":\\"{}\\"}}', "abcd"),
    ("client_secret: '{}'", "swordfish"),
    ("password: {}", "swordfish"),
    ("https://x.example/?access_token={}&page=2", "a1b2c3d4e5"),
    ("login --password {} --yes", "hunter2"),
    ("curl -H 'Authorization: Basic {}'", "dXNlcjpwYXNz"),
    ("sent Bearer {}", BODY),
    ("Cookie: session={}", "0123456789abcdef; theme=dark"),
    ("export DB_PASS={}", "swordfish"),
    ("smtp_pwd:\t{}", "Sw0rdfish"),
    ("SECRET_KEY_BASE={}", BODY),
    ('MAPS_KEY="{}"', BODY),
    ("curl https://x.example -u ann:{} -s", "hunter2"),
    ("git clone https://{}@x.example/shop", BODY),
    ("https://x.example/file?sv=2020&sig={}&sp=r", BODY + "%3D"),
    ("Server=db;Uid=sa;Pwd={};", "Sw0rd!"),
    ("<password>{}</password>", "swordfish"),
    ("CREATE USER app WITH PASSWORD '{}';", "swordfish"),
]
ORDINARY = [
    "def login(user: str, password: str, token: Token | None = None) -> None:",
    "token = next(tokens)\nself.password = password\nconnect(password=password, api_key=settings.api_key)",
    'password = os.environ["PASSWORD"]\nsecret = input("Password: ")',
    'PASSWORD=$PASSWORD TOKEN=${TOKEN} api_key: "{{ key }}" --token TOKEN',
    '{"max_tokens": 4096, "nextPageToken": "CiAKGjBpNDd2", "token": "NAME"}',
    "commit 3f786850e387550fdab836ed7e6dc881de23001b, id 123e4567-e89b-12d3-a456-426614174000",
    "sha512-" + BODY * 2 + "==",
    "token: OAuth2Token | None\nconst browserToken = browser.options?.channel;",
    "http://localhost:8080/a@b and git@github.com:org/repo.git",
    'fetch(url, {credentials: "include"}); errors = {"password": "Password is required", "secret": "Secret"}',
    "secret: Uint8Array, token: std::string, apiKey: process.env.API_KEY!,",
    "GOOGLE_APPLICATION_CREDENTIALS=/Users/Ann/key.json ACCESS_TOKEN=your_token_here private_key = /etc/ssl/shop",
    "git checkout sk-1234-fix-the-login-page && docker run -u www-data:www-data --user app:1000 shop",
    "Use the --password option, as in https://x.example:8080?email=ann@x.example",
    "CACHE_KEY=linux-node-modules-v2 first_pass = 12345678",
    "task-management-framework-overview, sk-learn-compatible-estimator-api",
    'if "-----BEGIN RSA PRIVATE KEY-----" in text:\n    raise SomeVeryLongExceptionNameThatIsNoKey',
]


def streamed(redactor, text, sizes):
    stream, pieces, position = redactor.stream(), [], 0
    while position < len(text):
        size = sizes()
        pieces.append(stream.feed(text[position : position + size]))
        position += size
    return "".join(pieces) + stream.close()


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("frame", ["{}", "key ({}).", "line\\n{}", "\x1b[32m{}\x1b[0m", "鍵は{}です"])
def test_keys_and_tokens_are_known_by_their_shape(frame, token):
    expected = frame.format(MARK)
    assert plain.text(frame.format(token)) == expected
    assert streamed(plain, frame.format(token), lambda: 1) == expected


@pytest.mark.parametrize(("frame", "secret"), ANNOUNCED)
def test_a_secret_is_known_by_what_announces_it(frame, secret):
    text, expected = frame.format(secret), frame.format(MARK)
    assert plain.text(text) == expected
    assert streamed(plain, text, lambda: 1) == expected
    assert json.loads(plain.json({"command": text})) == {"command": expected}


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_code_and_hashes_stay(text):
    assert plain.text(text) == text
    assert streamed(plain, text, lambda: 1) == text


@pytest.mark.parametrize(
    "text",
    [
        PRIVATE_KEY,
        json.dumps(PRIVATE_KEY),
        "".join(f"+{line}\n" for line in PRIVATE_KEY.splitlines()),
        "".join(f"{number:6}\t{line}\n" for number, line in enumerate(PRIVATE_KEY.splitlines(), 1)),
        PRIVATE_KEY.replace("-----\n", "-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n"),
        "\n".join(PRIVATE_KEY.splitlines()[:3]),
    ],
)
def test_a_private_key_goes_and_its_lines_stay(text):
    for redacted in (plain.text(text + "\nThe end."), streamed(plain, text + "\nThe end.", lambda: 3)):
        assert not any(line[:8] in redacted or line[-8:] in redacted for line in KEY_LINES)
        assert redacted.count("\n") == text.count("\n") + 1
        assert redacted.endswith("The end.")


def test_exact_secrets_go_in_every_spelling_but_short_ones_stay():
    redactor = Redactor(secrets=['pa"ss wörd', "1", "first line\nsecond line"])
    text = 'pa"ss wörd|pa\\"ss w\\u00f6rd|pa%22ss%20w%C3%B6rd|+second line|1'
    assert redactor.text(text) == streamed(redactor, text, lambda: 1) == f"{MARK}|{MARK}|{MARK}|+{MARK}|1"
    assert redactor.json(['pa"ss wörd']) == f'["{MARK}"]'


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"card": 4929173355018842, "count": 4929}, {"card": MARK, "count": 4929}),
        ({"code": "zebra77", "other": "zebra77"}, {"code": MARK, "other": "zebra77"}),
        ({"code": 'zebra77 says "hi"\n'}, {"code": f'{MARK} says "hi"\n'}),
        ({"ssn": '123-45 and "more"'}, {"ssn": MARK}),
        ({"ACME-1": 10, "ACME-2": 20}, {MARK: 10, f"{MARK} 2": 20}),
    ],
)
def test_a_secret_goes_from_a_number_a_field_or_a_name_and_takes_nothing_else(value, stored):
    redactor = Redactor([r'"code":"(?P<secret>\w+)', r"ssn\W+\S+", r"ACME-\d"], ["4929173355018842"])
    assert json.loads(redactor.json(value)) == stored
    assert json.loads(later := rewritten_arguments(json.dumps(value), redactor.text)) == stored
    assert rewritten_arguments(later, redactor.text) == later


def test_an_exact_secret_goes_from_json_inside_json():
    secret = 'pä"ss\\wörd'
    for inner in (json.dumps([secret]), json.dumps([secret], ensure_ascii=False)):
        outer = Redactor(secrets=[secret]).text(json.dumps([inner], ensure_ascii=False))
        assert json.loads(json.loads(outer)[0]) == [MARK]


def test_a_users_pattern_may_name_its_secret_part():
    redactor = Redactor([r"(ACME|CORP)-\d+", r"pin (?P<secret>\d{4})", r"^[A-Z]{8}$"])
    assert redactor.text("ACME-12 has pin 1234") == f"{MARK} has pin {MARK}"
    assert streamed(redactor, "ACME-12 has pin 1234", lambda: 1) == f"{MARK} has pin {MARK}"
    assert redactor.json({"a": "ABCDEFGH"}) == f'{{"a":"{MARK}"}}'
    assert Redactor(r"ACME-\d+").text("A ACME-1") == f"A {MARK}"


@pytest.mark.parametrize(("pattern", "saying"), [("(a", "missing )"), ("(?=a)b", "look-around"), ("a*", "empty")])
def test_a_bad_pattern_is_a_clear_error(pattern, saying, capfd):
    with refused("invalid_request", saying):
        Redactor([pattern])
    assert capfd.readouterr().err == ""


def test_secret_named_fields_go_whatever_they_hold():
    value = {
        "Password": 1234,
        "headers": {"X-Api-Key": ["a"], "Authorization": "x"},
        "env": [{"name": "NPM_TOKEN", "value": "x"}, {"name": "HOME", "value": "/home"}],
        "inputTokens": 5,
        "pageToken": "abc",
        "secret": None,
        "credentials": {"pin": 1.5, "logins": [{"pw": "x"}]},
        "argv": ["login", "--token", "x", "--password", "--yes"],
        "properties": {"password": {"type": "string", "title": "Password"}},
    }
    assert json.loads(plain.json(value)) == value | {
        "Password": MARK,
        "credentials": {"pin": MARK, "logins": [{"pw": MARK}]},
        "argv": ["login", "--token", MARK, "--password", "--yes"],
        "headers": {"X-Api-Key": [MARK], "Authorization": MARK},
        "env": [{"name": "NPM_TOKEN", "value": MARK}, {"name": "HOME", "value": "/home"}],
    }


def test_any_value_becomes_storable_json():
    @dataclass
    class Point:
        day: date

    class Broken:
        def __str__(self):
            raise RuntimeError

    loop, deep, items = [], [], iter([1])
    loop += [loop, loop]
    for _ in range(5000):
        deep = [deep]
    values = [float("nan"), "a\0\ud800", b"\xff", {(1, 2): {3}}, Point(date(2026, 1, 2)), Broken(), loop]
    assert json.loads(plain.json(values)) == [
        "nan",
        "a��",
        "�",
        {"(1, 2)": [3]},
        {"day": "2026-01-02"},
        "<Broken>",
        ["[nested too deeply]"] * 2,
    ]
    assert plain.json("\0") == '"�"'
    assert json.loads(plain.json(10**5000)) == hex(10**5000)
    assert plain.json(deep).count("[") < 70
    plain.json(items)
    assert list(items) == [1]


def test_a_stream_holds_back_only_what_may_become_a_secret():
    stream = plain.stream()
    assert stream.feed("Working on the token") == "Working on the token"
    assert stream.feed("izer. 日本語") == "izer. 日本語"
    assert stream.feed(" password=hun") == " password="
    assert stream.feed("ter2 and gh") == f"{MARK} and "
    assert stream.feed("osts\ud83d") == "ghosts"
    assert stream.feed("\ude00 sk") == "😀 "
    assert stream.close() == "sk"


@pytest.mark.parametrize("start", ["sk-", 'password="', "http://a:", "-----BEGIN PRIVATE KEY-----\n", ""])
def test_a_stream_holds_little_of_an_endless_line(start):
    stream = Redactor([r"ACME-\d+"]).stream()
    given_out = stream.feed(start) + "".join(stream.feed("Zq8" * 3000) for _ in range(100))
    assert len(stream._held) < 64 * 1024
    given_out += stream.close()
    assert given_out.count("Zq8") == (300_000 if start in ("", "http://a:") else 0)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "unit",
    [
        *("password=", 'token="', "://a:", "eyJaaaaaaaaaaaa-", "-----BEGIN PRIVATE KEY-----", f"ghp_{BODY},"),
        *("a", "a_", "/a.", "<password>", " -u a:a", "_KEY=a"),
    ],
)
def test_no_repeated_text_takes_quadratic_time(unit):
    text = "secret: " + unit * (300_000 // len(unit)) + "!"
    assert BODY not in Redactor([r"(a+)+b"]).text(text)


FRAGMENTS = [*TOKENS, PRIVATE_KEY, *ORDINARY, *(frame.format(secret) for frame, secret in ANNOUNCED), "hunter2hunter"]


def test_however_a_text_is_split_it_is_redacted_alike():
    chance = random.Random(6)
    redactor = Redactor(secrets=["hunter2hunter"])
    for _ in range(60):
        text = "".join(chance.choice(FRAGMENTS) + chance.choice(["\n", " é\n"]) for _ in range(6))
        assert streamed(redactor, text, lambda: chance.randint(1, 40)) == redactor.text(text)


@given(st.lists(st.sampled_from([*FRAGMENTS, MARK, "password=", '"', "\\", "@", "\ud800", "\0"]) | st.text(max_size=4)))
def test_redaction_is_idempotent_and_storable(pieces):
    redactor = Redactor([r"[A-Z]{8}"], ["REDACTED]x"])
    once = redactor.text("".join(pieces))
    assert redactor.text(once) == once == storable(once)
    as_json = redactor.json(pieces)
    assert redactor.json(json.loads(as_json)) == as_json
