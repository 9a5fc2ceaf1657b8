"""What must agree with the declarations of the filters, and cannot be derived from them."""

from dataclasses import fields
from typing import get_args

import pytest

from turnlog.capabilities.history.logbook import CallQuery, GetQuery, RunQuery
from turnlog.capabilities.history.query.arguments import GetArguments, ListArguments, ListToolCallsArguments
from turnlog.model.filters import ANY_OF, CALL_FILTERS, RUN_FILTERS, CallFilter, CallGroupBy, GroupBy, RunFilter
from turnlog.model.records import Run, ToolCall
from turnlog.storage.memory import MemoryStore
from turnlog.storage.sql.read.filters import RUNS, TOOL_CALLS
from turnlog.storage.sql.store import SqlStore


def test_a_logbooks_keywords_are_the_tools_arguments():
    assert set(RunQuery.__annotations__) == set(ListArguments.model_fields)
    assert set(CallQuery.__annotations__) == set(ListToolCallsArguments.model_fields)
    assert {"id", *GetQuery.__annotations__} == set(GetArguments.model_fields)
    assert set(get_args(RunQuery.__annotations__["group_by"])) == set(GroupBy)
    assert set(get_args(CallQuery.__annotations__["group_by"])) == set(CallGroupBy)


@pytest.mark.parametrize(
    ("kind", "declared", "record", "listed"),
    [(RunFilter, RUN_FILTERS, Run, RUNS), (CallFilter, CALL_FILTERS, ToolCall, TOOL_CALLS)],
)
def test_each_filter_is_declared_and_has_its_field_and_an_indexed_column(kind, declared, record, listed):
    assert {field.name for field in fields(kind)} - set(declared) <= {"ids", "except_ids", "server_id"}
    for name, each in declared.items():
        assert getattr(kind(), name) == (() if each.kind is ANY_OF else None)
        if each.field:
            assert hasattr(Run if each.of_run else record, each.field)
            of_run = RUNS.facets if each.of_run else ()
            assert each.field in (*listed.links, *listed.facets, *listed.flags, *of_run, "run_id")


def test_each_grouping_has_its_field_and_column():
    assert all(hasattr(Run, by) and by in RUNS.table.c for by in GroupBy if by is not GroupBy.DAY)


@pytest.mark.parametrize("store", [MemoryStore, SqlStore])
def test_the_built_in_stores_apply_all(store):
    assert set(store.run_filters) == set(RUN_FILTERS) and set(store.call_filters) == set(CALL_FILTERS)
    assert set(store.groupings) == set(GroupBy)
