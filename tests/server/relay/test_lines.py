import json
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from turnlog.server.relay import lines

TEXT = st.text('ab "\\{}[],:!é\n\ud800', max_size=12) | st.just('"isError":true')
NESTED = st.recursive(
    TEXT | st.booleans() | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["isError", "id", "x"]), inner),
    max_leaves=8,
)


def split(data, size):
    found = []
    splitter = lines.Lines(
        lambda whole: found.extend(filter(None, whole.split(b"\n"))), lambda kept: found.append(lines.cut_message(kept))
    )
    with mock.patch.object(lines, "LINE_BYTES", 1000), mock.patch.object(lines, "_TAIL_BYTES", 100):
        for start in range(0, len(data), size):
            splitter.feed(data[start : start + size])
        splitter.close()
    return found


@given(st.lists(st.binary(min_size=1, max_size=30).filter(lambda line: b"\n" not in line)), st.integers(1, 40))
def test_short_lines_come_out_whole_however_they_are_chunked(sent, size):
    assert split(b"\n".join(sent), size) == sent


@given(st.data(), NESTED, st.booleans(), st.integers(1, 300), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_a_long_result_keeps_its_id_and_whether_it_is_an_error(data, noise, is_error, size, separators):
    def shuffled(**fields):
        return dict(data.draw(st.permutations(list(fields.items()))))

    content = [{"type": "text", "text": "word " * 300}, {"type": "x", "x": noise}]
    result = shuffled(content=content, structuredContent={"x": noise, "pad": [noise, "y" * 1500]}, isError=is_error)
    line = json.dumps(shuffled(jsonrpc="2.0", id=7, result=result), separators=separators).encode()
    before, message, after = split(b"before\n" + line + b"\nafter\n", size)
    assert (before, message["id"], message["result"]["isError"], after) == (b"before", 7, is_error, b"after")
    assert f"had {len(line):,} bytes" in message["result"]["content"][-1]["text"]


def test_a_long_request_keeps_its_name_and_the_start_of_its_arguments_without_half_a_word():
    params = {"arguments": {"path": "a.txt", "text": "correcthorse " * 500}, "name": "write"}
    (message,) = split(json.dumps({"method": "tools/call", "params": params, "id": "a"}).encode(), 64)
    assert (message["id"], message["method"], message["params"]["name"]) == ("a", "tools/call", "write")
    arguments = message["params"]["arguments"]
    assert (arguments["path"], set(arguments["text"].split())) == ("a.txt", {"correcthorse"})
    assert arguments["…"].startswith("[cut")


def test_a_long_line_of_junk_is_no_message():
    assert split(b"\xff{" * 2000 + b"\n" + b'["a"' + b',"a"' * 900 + b"]", 500) == [{}, {}]
