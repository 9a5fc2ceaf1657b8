from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from turnlog.cli.output.terminal import Column, table_lines

COLUMNS = (
    Column("RUN", "id"),
    Column("STATUS", "status"),
    Column("AGENT", drop_order=2),
    Column("COST", "number", drop_order=1),
    Column("TITLE", "prose"),
)
texts = st.text("ab 数é😀\n\t\x1b", max_size=60) | st.none()
rows = st.lists(st.tuples(st.just("run_12345678"), st.just("completed"), texts, st.just("$1.00"), texts), min_size=1)


@given(rows, st.integers(12, 200))
def test_a_table_fits_any_width_and_keeps_its_ids(rows, width):
    lines = table_lines(COLUMNS, rows, width)
    assert len(lines) == len(rows) + 1
    assert all(cell_len(line) <= width and line.isprintable() for line in lines)
    assert all(line.startswith("run_12345678") for line in lines[1:])


def test_prose_gives_way_first_and_then_the_columns_that_may_be_dropped():
    row = ("run_12345678", "completed", "claude", "$1.00", "Fix the rounding of refunds in checkout")
    assert [table_lines(COLUMNS, [row], width)[1] for width in (None, 70, 60, 40)] == [
        "run_12345678\tcompleted\tclaude\t$1.00\tFix the rounding of refunds in checkout",
        "run_12345678  completed  claude  $1.00  Fix the rounding of refunds i…",
        "run_12345678  completed  $1.00  Fix the rounding of refunds…",
        "run_12345678  completed  Fix the roundi…",
    ]


@given(rows)
def test_a_pipe_gets_every_column_unpadded(rows):
    for line in table_lines(COLUMNS, rows, None):
        cells = line.split("\t")
        assert len(cells) == len(COLUMNS) and all(cell == cell.strip() and cell.isprintable() for cell in cells)
