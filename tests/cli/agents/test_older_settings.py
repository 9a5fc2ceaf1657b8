"""A command whose work is done by a server that started before config.toml was changed."""

import json


def test_checks_that_a_server_lacks_are_not_skipped_in_silence_and_init_reloads_it(home, turnlog):
    with home.serve():
        home.config["workspaces"]["shop"]["checks"] = {"tests": "true"}
        said = turnlog("agents", "run", "standin", "SAY done", "--json")
        run = json.loads(said.stdout)["run"]
        assert "does not have your changes to workspaces yet. Run `turnlog reload`." in said.stderr
        assert "verdict" not in run and run["receipt"]["warnings"][0].startswith("Nothing was checked")

        turnlog("reload")
        said = turnlog("agents", "run", "standin", "SAY done", "--json")
        run = json.loads(said.stdout)["run"]
        assert (run["verdict"], run["receipt"]["warnings"], "reload" in said.stderr) == ("passed", [], False)

        said = turnlog("init", "--force", "--workspace", home.shop, "--check", "lint=true")
        assert "The running server has read it. Applied: workspaces" in said.stdout
