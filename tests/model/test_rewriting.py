import json

from hypothesis import given
from hypothesis import strategies as st

from turnlog.model.rewriting import rewritten_arguments

words = st.text('xy"\\\né', max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner) | st.dictionaries(words, inner),
    max_leaves=8,
)


@given(values)
def test_arguments_stay_json_whatever_replaces_a_secret(value):
    after = rewritten_arguments(json.dumps(value), lambda text: text.replace("x", '"}\\'))
    assert "x" not in after
    assert json.loads(after) == json.loads(json.dumps(value).replace("x", '\\"}\\\\'))


def test_arguments_that_are_no_json_are_passed_whole():
    assert rewritten_arguments('{"cut": "x', str.upper) == '{"CUT": "X'
