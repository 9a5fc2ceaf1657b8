"""The one way in for a turn: check it, then admit it or replay it. The supervisor takes it from there."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from turnlog.capabilities.history.query.replies.hints import joined
from turnlog.capabilities.history.record.publication import Publisher
from turnlog.capabilities.history.record.recorder import title_of
from turnlog.capabilities.history.redaction.redactor import Redactor
from turnlog.model import limits
from turnlog.model.access import Access, Caller, Scope
from turnlog.model.advice import Argument
from turnlog.model.clock import SECOND
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.ids import Prefix, new_id
from turnlog.model.lifecycle import next_time
from turnlog.model.records import HAS_RESULT_SCHEMA, Json, Run, Session, Trigger
from turnlog.model.rewriting import rewritten_schema
from turnlog.model.spending.caps import Caps
from turnlog.model.states import RunStatus
from turnlog.model.turns import WAIT, Admission, Admitted, Attachment, Submit, Turn
from turnlog.storage import crashpoints
from turnlog.storage.contract import Store

from ..answers.schemas import check_schema, check_size
from ..catalog.targets import Catalog, Place, Target
from ..files import Files
from ..turn.context import latest_turn
from .arguments import SessionArguments
from .attachments import decode_attachments, file_name
from .lookups import find_session, unless_busy
from .permissions import Permissions, least
from .waits import Line, checked_on_limit, find_dependencies, first_starting_point, starting_point

_WORKTREE_GONE = "That session has no worktree now, so this one works in the workspace, with only what was applied."
_SCHEMA_REDACTED = "A secret, or a character that cannot be stored, was replaced in the schema."
_UNSERVED = "No `turnlog serve` is running, so waiting out a usage limit works only while this process runs."


@dataclass(frozen=True, slots=True)
class Submitted:
    admitted: Admitted
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Submitter:
    store: Store
    catalog: Catalog
    publisher: Publisher
    redactor: Redactor
    files: Files
    lease_id: str
    reconcile: Callable[[], object]

    def submit(self, caller: Caller, args: SessionArguments) -> Submitted:
        """It blocks. Nothing is stored unless the turn is admitted."""
        store, owner = self.store, caller.owner
        permissions = Permissions.of(caller, store, self.catalog.machine_id)
        permissions.require(args.access or Access.READ, f"delegate at `{args.access or Access.READ}` access")
        if len(args.prompt or "") > limits.PROMPT_CHARS:
            raise TurnlogError(
                Code.LIMIT_EXCEEDED,
                f"The prompt is over the limit of {limits.PROMPT_CHARS:,} characters. Send the bulk as an attachment.",
            )
        if args.result_schema:
            check_size(args.result_schema)
        attachments, blobs = decode_attachments(args.attachments)

        # A retry gets its run even if what it named has gone since, so replay comes before any look-up.
        identity = Submit(
            key=args.operation_id,
            fingerprint=_fingerprint(args, attachments, permissions),
            client_id=caller.client_id,
            session_id=args.session_id,
        )
        if known := store.replay(owner, identity):
            if known.run.client_id != caller.client_id:
                permissions.require_for(known.session)
            return Submitted(known)

        if self.publisher.behind and not self.publisher.replay():
            raise TurnlogError(
                Code.STORAGE_UNAVAILABLE,
                "Finished runs are still waiting to be stored, so no new one is taken. Check the disk and the "
                "database, then send this again.",
            )
        admission, note = _Draft(self, permissions, args).admission(identity, attachments, blobs)
        admitted = unless_busy(lambda: store.admit_turn(owner, admission), self.reconcile)
        crashpoints.reached("admit")
        return Submitted(admitted, None if admitted.replayed else note)


def _fingerprint(args: SessionArguments, attachments: tuple[Attachment, ...], permissions: Permissions) -> str:
    content = args.model_dump(
        exclude={"wait_seconds", "max_chars", "operation_id", "attachments"}, exclude_defaults=True
    )
    files = [(one.name, one.mime_type, one.digest) for one in attachments]
    agent = permissions.agent and permissions.agent.id
    return hashlib.sha256(json.dumps([content, files, agent], sort_keys=True).encode()).hexdigest()


class _Draft:
    """Works out what a request leaves unsaid: where, by whom, and with how much access."""

    def __init__(self, submitter: Submitter, permissions: Permissions, args: SessionArguments) -> None:
        self._submitter = submitter
        self._store, self._catalog = submitter.store, submitter.catalog
        self._permissions = permissions
        self._args = args
        self._caller = permissions.caller
        self._resumed = self._session(args.session_id)
        self._reviewed = self._session(args.from_session_id)
        self._dependencies = [self._located(run) for run in find_dependencies(args.depends_on, permissions)]

    def _located(self, run: Run) -> Run:
        """With the worktree that it worked in, which a run of 0.1.0 does not name."""
        if run.worktree_of or not (session := self._store.get_session(self._caller.owner, run.session_id or "")):
            return run
        return replace(run, worktree_of=self._followed(session).worktree_of)

    def _session(self, session_id: str | None) -> Session | None:
        if session_id is None:
            return None
        session = find_session(self._store, self._caller.owner, session_id)
        if self._args.session_id:
            self._permissions.require_for(session)
        self._permissions.require_sight_of_turns(session)
        return self._followed(session)

    def _followed(self, session: Session) -> Session:
        here = session.machine_id == self._catalog.machine_id
        return self._submitter.files.follow(self._caller.owner, session) if here else session

    def admission(
        self, identity: Submit, attachments: tuple[Attachment, ...], blobs: dict[str, bytes]
    ) -> tuple[Admission, str | None]:
        redact, args, caller, resumed = self._submitter.redactor.text, self._args, self._caller, self._resumed
        place = self._place()
        target = self._catalog.target(args.target or (resumed and (resumed.profile or resumed.provider)) or "", place)
        access = self._access(place, target)
        now = self._store.now()
        starts_from, lacks = self._starting_point(place)
        turn = self._turn(place, target, attachments)
        turn = replace(turn, starts_from=starts_from, reply_by=now + round(args.wait * SECOND))
        _check_supported(target, access, turn)
        prompt = redact(args.prompt or "")
        session = resumed or self._new_session(place, target, now, title_of(prompt))
        created_at = next_time(resumed, now)
        run = Run(
            id=new_id(Prefix.RUN, created_at),
            status=RunStatus.QUEUED,
            trigger=Trigger.SUBAGENT,
            trigger_meta=_trigger_meta(turn, args, redact),
            created_at=created_at,
            title=title_of(prompt),
            session_id=session.id,
            caller_run_id=self._permissions.agent.id if self._permissions.agent else None,
            conversation_id=caller.conversation_id,
            provider=target.provider.name,
            model=turn.model and redact(turn.model),
            workspace=place.name,
            client=caller.client,
            client_id=caller.client_id,
            revocable=caller.revocable,
            access=access,
            folder=None if session.isolated else session.folder,
            worktree_of=session.worktree_of,
            machine_id=place.machine.id,
            needs_folder=args.queue and (session.queues_for_folder or session.worktree_of is not None),
        )
        admission = Admission(
            submit=identity,
            run=run,
            turn=turn,
            prompt=prompt,
            dispatch=(args.prompt or "").encode(),
            new_session=None if resumed else session,
            branch_from=args.parent_run_id,
            expected_revision=args.expected_revision,
            interrupt=args.interrupt,
            queue=args.queue,
            blobs=blobs,
        )
        gone = self._reviewed and self._reviewed.isolated and not session.guest_of
        from_head = self._check_folder(session)
        notes = None if starts_from else from_head, _WORKTREE_GONE if gone else None, lacks
        redacted = _SCHEMA_REDACTED if turn.result_schema != args.result_schema else None
        of_turn = self._check_on_limit(place, turn), self._check_fix_rounds(place, turn, access), redacted
        return admission, joined(self._check_waits(run), *notes, *of_turn)

    def _starting_point(self, place: Place) -> tuple[str | None, str | None]:
        """As `starting_point`, if this turn is to make its session's worktree."""
        args, resumed = self._args, self._resumed
        again = resumed and resumed.isolated and not (resumed.worktree or resumed.live_run_id)
        if not (again or args.isolation == "worktree"):
            return None, None
        others = [run for run in self._dependencies if run.worktree_of not in (None, resumed and resumed.id)]
        if resumed and not others:
            return first_starting_point(self._store, self._caller.owner, resumed)
        starts_from, lacks = starting_point(others, place)
        if starts_from and args.base:
            why = f"Its worktree starts from the work of {starts_from}, on which it depends. Leave "
            raise TurnlogError(Code.INVALID_REQUEST, why, Argument("base"), " out.")
        if starts_from and resumed and resumed.base:
            return None, f"Its worktree starts from its base, without the changes of {starts_from}."
        return starts_from, lacks

    def _check_waits(self, run: Run) -> str | None:
        args = self._args
        line = Line.of(self._permissions, self._dependencies, self._resumed if args.queue else None)
        line.check_no_caller(self._permissions.agent)
        return None if args.queue or self._resumed else line.mixing_note(run)

    def _check_on_limit(self, place: Place, turn: Turn) -> str | None:
        note = checked_on_limit(turn.on_limit, self._catalog, place, asked=self._args.on_limit is not None)
        unserved = WAIT in turn.on_limit and not self._catalog.is_served(place.machine.id)
        return joined(note, _UNSERVED if unserved else None)

    def _check_fix_rounds(self, place: Place, turn: Turn, access: Access) -> str | None:
        """A note if the turn has fix rounds but nothing that could fail and so start one.

        Rounds that come from settings are mentioned once in a session, and only where checks are lacking.
        """
        if not turn.fix_rounds or turn.result_schema:
            return None
        unchecked = "checks never run at `read` access" if access is Access.READ else None
        unchecked = "the checks are skipped" if turn.skip_checks else unchecked
        if not self._args.fix_rounds and (self._resumed or unchecked):
            return None
        why = unchecked if place.workspace.checks else f"the workspace {place.name} has no checks"
        return why and f"No fix round can follow this turn: it has no result schema, and {why}."

    def _place(self) -> Place:
        catalog, args = self._catalog, self._args
        if not (session := self._resumed or self._reviewed):
            return catalog.place(args.workspace)
        place = catalog.place_of(session)
        if self._reviewed and not place.answers_to(args.workspace):
            where = f"That session's work is in the workspace {place.name}."
            raise TurnlogError(Code.INVALID_REQUEST, f"{where} Leave ", Argument("workspace"), " out.")
        if self._reviewed and args.isolation != "none":
            why = Argument("fromSessionId"), " works in that session's own folder."
            raise TurnlogError(Code.INVALID_REQUEST, *why, " Leave ", Argument("isolation"), " out.")
        return place

    def _access(self, place: Place, target: Target) -> Access:
        asked, preferred = self._args.access, self._resumed.access if self._resumed else None
        profile = target.profile
        if profile and profile.access and self._args.target:
            if profile.workspace or preferred:  # neither a repository nor a hand-over raises access unasked
                preferred = least(profile.access, preferred or Access.EDIT)
            else:
                asked = asked or profile.access
        return self._permissions.grant(place, asked, preferred)

    def _turn(self, place: Place, target: Target, attachments: tuple[Attachment, ...]) -> Turn:
        args, owner = self._args, self._caller.owner
        last = self._resumed and latest_turn(self._store, owner, self._resumed)
        profile = target.profile
        same = last if self._resumed and self._resumed.provider == target.provider.name else None
        # A profile that is named now brings its own settings. Later turns inherit them with the rest.
        sources = [args, profile if args.target or not same else None, same]
        agent = self._permissions.agent
        above = agent and self._store.get_turn(owner, agent.id)
        if above and above.depth >= limits.DELEGATION_DEPTH:
            raise TurnlogError(
                Code.LIMIT_EXCEEDED,
                f"Agents may delegate at most {limits.DELEGATION_DEPTH} levels deep. Do this part yourself.",
            )
        asked = last.asked_on_limit if last and args.on_limit is None else args.on_limit
        on_limit = profile.on_limit if profile and asked is None else asked
        asked_rounds = last.asked_fix_rounds if last and args.fix_rounds is None else args.fix_rounds
        fix_rounds = profile.fix_rounds if profile and asked_rounds is None else asked_rounds
        return Turn(
            origin_machine_id=self._catalog.machine_id,
            origin_lease_id=self._submitter.lease_id,
            timeout_seconds=args.timeout_seconds or (last.timeout_seconds if last else limits.RUN_SECONDS),
            model=next((source.model for source in sources if source and source.model), None),
            thinking=next((source.thinking for source in sources if source and source.thinking), None),
            profile=profile.name if profile else None,
            from_session_id=last.from_session_id if last else args.from_session_id,
            sees_others=Scope.HISTORY_READ in self._caller.scopes,
            attachments=attachments,
            depth=above.depth + 1 if above else 0,
            depends_on=tuple(dict.fromkeys(args.depends_on)),
            on_limit=place.workspace.on_limit if on_limit is None else on_limit,
            asked_on_limit=asked,
            skip_checks=args.skip_checks,
            expects_checks=bool(place.workspace.checks),
            fix_rounds=place.workspace.fix_rounds if fix_rounds is None else fix_rounds,
            asked_fix_rounds=asked_rounds,
            caps=Caps(max_tokens=args.max_tokens, max_cost_usd=args.max_cost_usd),
            result_schema=self._schema(),
        )

    def _schema(self) -> Json | None:
        if schema := rewritten_schema(self._args.result_schema, self._submitter.redactor.text):
            check_schema(schema)
        return schema

    def _new_session(self, place: Place, target: Target, now: int, title: str | None) -> Session:
        folder: str | None = place.workspace.path
        guest_of = None
        if reviewed := self._reviewed:
            coming = reviewed.isolated and reviewed.live_run_id and not reviewed.worktree
            if coming and not any(run.live and run.session_id == reviewed.id for run in self._dependencies):
                why = f"{reviewed.id} has no worktree yet. Wait for {reviewed.live_run_id}, or give it as "
                raise TurnlogError(Code.BUSY, why, Argument("dependsOn"), ".")
            guest_of = reviewed.worktree_of if coming or reviewed.worktree or not reviewed.isolated else None
            leaf_id = reviewed.active_run_id or reviewed.last_run_id or ""
            leaf = reviewed.worktree and self._store.get_run(self._caller.owner, leaf_id)
            folder = (leaf and leaf.folder) or reviewed.folder
        return Session(
            id=new_id(Prefix.SESSION, now),
            created_at=now,
            updated_at=now,
            provider=target.provider.name,
            title=title,
            machine_id=place.machine.id,
            folder=folder,
            client_id=self._caller.client_id,
            isolated=self._args.isolation == "worktree",
            branch=self._args.branch or None,
            base=self._args.base or None,
            guest_of=guest_of,
            queues_for_folder=self._args.queue,
        )

    def _check_folder(self, session: Session) -> str | None:
        """Refuse now what would only fail later. Another machine checks its own folders."""
        if session.machine_id != self._catalog.machine_id or session.worktree:
            return None
        folder = self._submitter.files.own_folder(self._caller.owner, session)
        return self._submitter.files.check_isolation(folder, session) if session.isolated else None


def _trigger_meta(turn: Turn, args: SessionArguments, redact: Callable[[str], str]) -> dict[str, object] | None:
    """The request's options, redacted, for history.

    The true values, which the launch and a replay need, stay in the journal that no query reads.
    """
    meta = {
        "operationId": args.operation_id and redact(args.operation_id),
        "profile": turn.profile,
        "thinking": turn.thinking and redact(turn.thinking),
        "fromSessionId": turn.from_session_id,
        "dependsOn": list(turn.depends_on),
        "onLimit": [redact(entry) for entry in turn.on_limit],
        "skipChecks": turn.skip_checks,
        "fixRounds": turn.fix_rounds,
        "maxTokens": turn.caps.max_tokens,
        "maxCostUsd": turn.caps.max_cost_usd,
        HAS_RESULT_SCHEMA: turn.result_schema is not None,
        "attachments": [file_name(redact(one.name)) for one in args.attachments],  # a cut secret is not recognised
    }
    return {key: value for key, value in meta.items() if value} or None


def _check_supported(target: Target, access: Access, turn: Turn) -> None:
    name, supports = target.provider.name, target.provider.supports
    if access not in supports.access:
        levels = " or ".join(f"`{level}`" for level in supports.access)
        raise TurnlogError(
            Code.UNSUPPORTED, f"{name} cannot enforce `{access}` access. Use {levels}, or another provider."
        )
    for option, given, supported in (
        ("model", turn.model, supports.model),
        ("thinking", turn.thinking, supports.thinking),
    ):
        if given and not supported:
            raise TurnlogError(Code.UNSUPPORTED, f"{name} has no way to set `{option}`. Leave it out.")
    if cap := supports.cannot_measure(turn.caps):
        advice = " during a turn. Leave it out, or use another provider."
        raise TurnlogError(Code.UNSUPPORTED, f"{name} cannot measure ", Argument(cap), advice)
