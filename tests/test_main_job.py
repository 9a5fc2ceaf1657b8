import pytest

from tests.support import demo


@pytest.mark.real_cli
async def test_start_sign_in_delegate_read_and_crash_on_both_real_clis(home, model, capsys):
    await demo.play(home, model)
    assert capsys.readouterr().out.count("The owner approves it") == 1, "its tokens outlive the restart"
