"""History as turnlog's own server keeps it, for a turn of a real process."""

TOKEN = "ghp_" + "Zq8X" * 9
PASSED = "plainwords4711"


async def test_the_agent_gets_the_true_prompt_and_no_file_of_the_state_folder_holds_a_secret(home):
    home.config["redact"] = [r"ACME-\d+"]
    home.config["providers"]["standin"]["pass_env"] = ["VENDOR_LOGIN"]
    home.environment["VENDOR_LOGIN"] = PASSED
    prompt = "\n".join(
        [
            f"RUN echo walrus $VENDOR_LOGIN postgresql://app:opensesame@db/shop; yes {TOKEN} | head -n 3000",
            f"STDERR {TOKEN}",
            "ASK echo ACME-90210",
            f"SAY The key is {TOKEN}",
        ]
    )

    def stored():
        files = [path for path in home.state.rglob("*") if path.is_file() and path.name != "config.toml"]
        assert any(path.name.endswith("-wal") for path in files)
        return b"".join(path.read_bytes() for path in files).lower()

    async with home.host() as host:
        waiting = await host.start(prompt)
        assert waiting["pending"][0]["command"] == "echo [REDACTED]"
        while_live = stored()
        run = await host.respond(waiting, "allow", message=f"Use {TOKEN}")
        assert run["result"] == "The key is [REDACTED]"
        (call,) = (await host.call("listToolCalls", query="walrus"))["toolCalls"]
        assert call["result"].startswith("walrus [REDACTED] postgresql://app:[REDACTED]@db/shop\n[REDACTED]\n")
        assert (await host.call("list", query=PASSED))["total"] == 0
        for data in (while_live, stored()):
            assert b"walrus" in data
            assert not [secret for secret in (b"zq8x", b"acme-90210", b"opensesame", PASSED.encode()) if secret in data]
    assert home.prompts() == [prompt]


async def test_a_run_carries_the_address_of_its_page(home):
    home.config["public_url"] = "https://desk.example"
    async with home.host() as host:
        started = (await host.session("start", target="standin", prompt="SAY hi"))["run"]
        shown = (await host.call("get", id=started["id"]))["run"]
    assert started["url"] == shown["url"] == f"https://desk.example/runs/{started['id']}"
