"""Importing into a store, and reading back what it holds."""

from dataclasses import replace
from datetime import UTC

from tests.capabilities.history.importers.logs import dumped
from tests.support.stores import ALL, MACHINE, OWNER, fresh_store, text_of
from turnlog.capabilities.history.importers.conversion import Destination
from turnlog.capabilities.history.importers.discovery import files_at
from turnlog.capabilities.history.importers.engine import ImportOptions, import_files
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model.queries import CallFilter, GroupBy, RunFilter, SessionFilter
from turnlog.model.records import Part, Usage


def used(requests, cost=None):
    return Usage(100 * requests, 40 * requests, 20 * requests, cost)


def counts(summary):
    return {placement.value: count for placement, count in summary.turns.items()}


def problems(summary):
    return [(problem.line, problem.reason) for problem in summary.problems.values()]


class History:
    def __init__(self, store, folder):
        self.store, self.folder = store, folder
        self.destination = Destination(owner=OWNER, machine_id=MACHINE, redactor=Redactor())

    def configure(self, **fields):
        self.destination = replace(self.destination, **fields)

    def read(self, *paths, **options):
        return import_files(
            self.store, self.destination, files_at(paths or [self.folder], []), ImportOptions(**options)
        )

    def take(self, *logs, **options):
        """Write these logs, each named after its session, and import all that lie beside them."""
        for log in logs:
            log.write(self.folder / log.session)
        return self.read(**options)

    def take_row_by_row(self, log):
        """Import the log after each of its rows, and check that this gives what one import of it all does."""
        self.folder.mkdir()
        for end in range(1, len(log.rows) + 1):
            (self.folder / log.session).write_bytes(dumped(log.rows[:end]))
            self.read()
        with fresh_store("memory", self.folder) as store:
            whole = History(store, self.folder)
            assert problems(whole.read()) == []
            assert (self.everything()[:3], self.leaves()) == (whole.everything()[:3], whole.leaves())

    def runs(self, **where):
        return [row.run for row in self.store.list_runs(OWNER, RunFilter(**where), ALL).rows]

    def sessions(self):
        return self.store.list_sessions(OWNER, SessionFilter(), ALL)

    def prompt(self, run_id):
        return run_id and text_of(self.store, run_id, Part.PROMPT)

    def turns(self):
        return [(self.prompt(run.id), text_of(self.store, run.id, Part.RESULT), run.status) for run in self.runs()]

    def parents(self):
        return {self.prompt(run.id): self.prompt(run.parent_run_id) for run in self.runs()}

    def callers(self):
        return {self.prompt(run.id): self.prompt(run.caller_run_id) for run in self.runs() if run.caller_run_id}

    def leaves(self):
        return [self.prompt(session.active_run_id) for session in self.sessions()]

    def usage(self):
        return [run.usage for run in self.runs()]

    def totals(self, by=GroupBy.PROVIDER):
        return {group.key: group.usage for group in self.store.group_runs(OWNER, RunFilter(), by, UTC)}

    def durations(self):
        return [run.duration_ms for run in self.runs()]

    def call_rows(self, **where):
        return self.store.list_calls(OWNER, CallFilter(**where), ALL, chars=10_000)

    def calls(self):
        return [
            (row.call.title, row.call.status, row.call.exit_code, row.result and row.result.text)
            for row in self.call_rows()
        ]

    def everything(self):
        return self.runs(), self.turns(), self.call_rows(), self.sessions()
