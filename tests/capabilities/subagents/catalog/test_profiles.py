import pytest

from turnlog.capabilities.subagents.catalog.profiles import ProfileError, parse_profile
from turnlog.model.text import decoded

REVIEWER = """\
---
name: reviewer
description: Finds bugs
provider: standin
model: second
effort: high
---
Speak like a walrus.
"""


def parsed(text):
    return parse_profile(text, "stem", ["standin", "claude"])


def write(folder, name, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


@pytest.mark.parametrize(
    "saved",
    [
        REVIEWER.encode("utf-8-sig"),
        REVIEWER.encode("utf-16"),
        REVIEWER.replace("\n", "\r\n").encode(),
        REVIEWER.replace("provider: standin", "Provider: StandIn").encode(),
        REVIEWER.replace("effort", "THINKING").encode(),
        REVIEWER.replace(": ", ":\xa0").encode(),  # as pasted from a web page
        ("\n" + REVIEWER.replace("---", "--- ")).encode(),
    ],
)
def test_how_a_file_was_saved_changes_nothing(saved):
    assert parsed(decoded(saved)) == parsed(REVIEWER)


def test_values_stay_as_typed_and_other_keys_only_warn():
    profile, warnings = parsed("---\nprovider: claude\nmodel: 5.10\nschema: devspace/v1\nthinking:\n---\n")
    assert (profile.info.name, profile.info.model, profile.info.thinking) == ("stem", "5.10", None)
    assert [line for line, _ in warnings] == [4]


def test_a_disabled_profile_is_left_out():
    assert parsed("---\nprovider: gone\ndisabled: True\n---\n") == (None, [])


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("provider: claude\n", 1, "front matter"),
        ("---\nname: a\nprovider: claud\n---\n", 3, "Did you mean 'claude'"),
        ("---\nprovider: claude\naccess: root\n---\n", 3, "edit, full, read"),
        ("---\nprovider: claude\nname: Claude\n---\n", 3, "provider's name"),
        ("---\nprovider: claude\nmodel: [a]\n---\n", 3, "one value"),
        ("---\nprovider: claude\nmodel: --yolo\n---\n", 3, "does not start with"),
        ("---\nprovider: claude\nProvider: standin\n---\n", 3, "twice"),
        ("---\nprovider: claude\ndescription: a: b\n---\n", 3, "YAML"),
        ("---\nprovider: claude\n---\nbody\0", 4, "NUL"),
        ("---\nname: a\n---\n", 1, "`provider` is missing"),
    ],
)
def test_a_broken_file_is_told_with_its_line(text, line, words):
    with pytest.raises(ProfileError, match=words) as raised:
        parsed(text)
    assert raised.value.line == line


async def test_a_profile_brings_its_settings_and_needs_no_restart(home, host):
    write(home.state / "agents", "broken.md", "---\nprovider: [\n---\n")
    write(home.state / "agents", "reviewer.md", REVIEWER)

    described = await host.session("describe")
    assert [profile["name"] for profile in described["profiles"]] == ["reviewer"]
    assert "broken.md:3: " in described["profileErrors"][0]
    run = await host.start("SEEN walrus", "Reviewer")
    assert (run["result"], run["provider"], run["model"]) == ("yes", "standin", "second")
    later = await host.resume(run, "SAY again")
    assert later["triggerMeta"] == {"profile": "reviewer", "thinking": "high"}
    assert "broken.md" in (await host.refusal("start", target="broken", prompt="SAY x"))["message"]


async def test_a_repository_cannot_raise_access_or_take_a_name(home, host):
    write(home.state / "agents", "mine.md", "---\nprovider: standin\naccess: full\n---\n")
    for name in ("bold", "mine", "standin"):
        write(home.shop / ".turnlog/agents", f"{name}.md", "---\nprovider: standin\naccess: full\n---\nwalrus")
    (home.root / "outside.md").write_text(REVIEWER)
    (home.shop / ".turnlog/agents/link.md").symlink_to(home.root / "outside.md")

    assert (await host.start("SAY x", "bold"))["access"] == "edit"
    mine = await host.start("SEEN walrus", "mine")
    assert (mine["access"], mine["result"]) == ("full", "no")
    assert len((await host.session("describe"))["profileErrors"]) == 3
