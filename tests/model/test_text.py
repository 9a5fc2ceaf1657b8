import pytest

from turnlog.model import text


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        (text.duration, {None: "", 0: "0ms", 59_999: "59.9s", 61_000: "1m01s", 7_500_000: "2h05m"}),
        (text.amount, {None: "", 0: "0", 999: "999", 1000: "1.0k", 999_999: "1.0M", 2e12: "2000.0B"}),
        (text.size, {0: "0 B", 999: "999 B", 1234: "1.2 kB", 999_999: "1.0 MB", 5 * 10**9: "5.0 GB"}),
        (text.money, {None: "", 0: "$0.00", 0.00001: "<$0.0001", 0.042: "$0.0420", 0.09999: "$0.10"}),
        (lambda items: text.first_few(items, 2), {"ab": "a, b", "abcd": "a, b and 2 more"}),
        (text.money, {1234.5: "$1,234.50"}),
        (lambda part: text.share_of(part, 3000), {None: "", 0: "0%", 1: "<0.1%", 1000: "33.3%", 2999: ">99.9%"}),
    ],
)
def test_figures(form, shown):
    assert {value: form(value) for value in shown} == shown


def test_only_the_tokens_that_were_reported_are_named():
    assert text.tokens(1200, 0, 30) == "1,200 in, 0 of them cached, 30 out"
    assert (text.tokens(None, None, 5), text.tokens(None, None, None)) == ("5 out", "")


@pytest.mark.parametrize(
    ("title", "paths", "shown"),
    [
        ("/home/me/shop/a, b.py", ["a, b.py"], "a, b.py"),
        ("/home/me/shop/a.py, /etc/hosts", ["a.py", "/etc/hosts"], "a.py, /etc/hosts"),
        ("TODO", ["src"], "TODO"),
        ("/bin/ls", [], "/bin/ls"),
    ],
)
def test_a_title_that_only_names_files_names_them_from_the_folder(title, paths, shown):
    assert text.relative_title(title, paths) == shown
