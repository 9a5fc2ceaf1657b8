import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.model.calls.shell import commands_in


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a 'b c' && d|e", [(["a", "b c"], "&&"), (["d"], "|"), (["e"], "")]),
        ('echo "a; \\"b\\"" c\\ d # e; f', [(["echo", 'a; "b"', "c d"], "")]),
        ("a &&\n  b \\\n  c\n", [(["a"], "&&"), (["b", "c"], "\n")]),
        ("(a; ) & b", [(["a"], ";"), ([], "&"), (["b"], "")]),
        ("cat <<'END' | sort\nrm x; y\nEND\nls", [(["cat"], "|"), (["sort"], "\n"), (["ls"], "")]),
        ("cat <<< word\nls", [(["cat"], "\n"), (["ls"], "")]),
        ("""a $'it\\'s' "$(b "it's")"; c""", [(["a", "it\\'s", """$(b "it's")"""], ";"), (["c"], "")]),
        ("a $((1<<2))\nb", [(["a", "$((1<<2))"], "\n"), (["b"], "")]),
        ("a 'b << c\nd' '<<EOF'\ne", [(["a", "b << c\nd", "<<EOF"], "\n"), (["e"], "")]),
        ("cat <<EOF\nit's cut; off", [(["cat"], "")]),
        ("echo 'cut; off", [(["echo", "cut; off"], "")]),
    ],
)
def test_a_line_is_split_where_a_shell_would_split_it(line, expected):
    assert [(each.words, each.operator) for each in commands_in(line)] == expected


def test_redirects_and_substitutions_are_told_from_words():
    (command,) = commands_in("sort $(ls in; ls '$more') <a >> 'b c' 2>/dev/null 3>&1 -u")
    assert command.words == ["sort", "$(ls in; ls '$more')", "-u"]
    assert (command.files, command.substitutions) == (["a", "b c"], ["ls in; ls '$more'"])


@given(st.lists(st.text("ab '\"\\$();&|>#\n"), min_size=1, max_size=4))
def test_quoted_words_come_back_as_they_were(words):
    assert [each.words for each in commands_in(shlex.join(words))] == [words]
