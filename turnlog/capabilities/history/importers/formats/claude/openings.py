"""Where turns begin. A prompt, a command or another's message may begin one, and only the rows after it tell."""

from dataclasses import dataclass, field

from turnlog.model.clock import SECOND
from turnlog.model.errors import Failure
from turnlog.model.events import CANCELLED, COMPLETED

from ..base import LogParser, Tree
from ..turns import LoggedTurn
from .queue import Queue
from .requests import Requests

_ONE_SUBMIT = 10 * SECOND
"""The longest between a command and the words that the CLI gives the model for it."""


@dataclass(slots=True, kw_only=True)
class Opening:
    row_id: str
    at: int | None
    text: str | None
    """`None` for a message that is not the user's."""
    after: str | None
    place: tuple[int, int]
    folder: str
    original: str
    """For a fork's copy, the id of the row that it was made from."""
    queued: bool
    """Whether other messages were waiting."""
    ran_locally: bool = False
    instructs: bool = False
    """Whether the CLI gave the model words of its own for this command."""
    more: list[str] = field(default_factory=list)
    """The ids of further messages from others that came with it."""

    @property
    def for_the_model(self) -> bool:
        return self.text is not None and (self.instructs or not self.ran_locally)


class Openings:
    def __init__(self, parser: LogParser) -> None:
        self.tree = Tree(parser)
        self.queue = Queue()
        self.requests = Requests()
        """Those of the current turn."""
        self.prompts: list[Opening] = []
        """Typed since the model last spoke. They join the current turn if that proves to have been under way."""
        self.command: Opening | None = None
        """A command, or another's message. It is a turn only if the model answers it."""
        self.inherited: LoggedTurn | None = None
        """What a sub-agent's log has before any prompt: if one follows, this was the end of its caller's turn."""
        self._parser = parser

    @property
    def last_key(self) -> str | None:
        """The key of the turn that the next row would belong to."""
        if self.prompts:
            return self.prompts[-1].row_id
        return turn.key if (turn := self._parser.turn) else None

    # Prompts

    def add_prompt(self, opening: Opening) -> str | None:
        """Gives the key of the turn that the row is taken to be a part of."""
        self.drop_command()
        turn, handed_over = self._parser.turn, self.queue.prompted(opening.text or "")
        if turn is None or self._parser.gap or opening.after != self.last_key:
            self.open_prompts()
            return self._open(opening).key
        self.prompts.append(opening)
        typed_during = (self.requests.first_at or turn.last_at) < (opening.at or 0) < turn.last_at
        if not turn.outcome and (handed_over or typed_during):
            self.join_prompts()
        return self.last_key

    def open_prompts(self, *, at_end: bool = False) -> None:
        """Each waiting prompt begins a turn. `at_end` of the log, rows that would join them may yet be written."""
        turn = self._parser.turn
        tentative = at_end and turn is not None and (self.requests.open or turn.calls.any_running())
        waiting, self.prompts = self.prompts, []
        for opening in waiting:
            self._open(opening, tentative=tentative)

    def join_prompts(self) -> None:
        """The waiting prompts were typed while the current turn was under way."""
        if turn := self._parser.turn:
            waiting, self.prompts = self.prompts, []
            for opening in waiting:
                turn.steer(opening.text or "")
                turn.touch(opening.at)
                turn.visited.update(filter(None, [opening.folder]))
                self._parser.absorb(opening.row_id)
                self.tree.add(opening.row_id, turn.key)

    def steer(self, text: str) -> None:
        """Add a message that the CLI handed to the model in the middle of a turn."""
        self.queue.logged(text)
        if self.prompts:
            self.prompts[-1].text = f"{self.prompts[-1].text}\n\n{text}"
        elif turn := self._parser.turn:
            turn.steer(text)
            turn.touch(None)

    # Commands, and messages from others

    def add_command(self, opening: Opening) -> None:
        self.requests.spoken_to = True
        if self.command and self.command.text is None and opening.text is None:
            self.command.more.append(opening.row_id)
        else:
            self.drop_command()
            self.command = opening

    def instruct(self, at: int | None) -> None:
        """The CLI gave the model words of its own. Long after a command has run, they are about something else."""
        if (command := self.command) and command.text is not None:
            command.instructs = True
            if command.ran_locally and (at or 0) - (command.at or 0) > _ONE_SUBMIT:
                self.command = None

    def drop_command(self) -> None:
        command, self.command = self.command, None
        if command and command.text is None:
            for row_id in (command.row_id, *command.more):
                self._parser.absorb(row_id)

    def answer(self, reply_id: str = "") -> None:
        """The model has replied, so the prompt, command or message that was waiting begins a turn.

        A command that the CLI ran itself, such as `/login`, begins none while a turn is under way or being retried. Nor
        does a message from another agent while a turn is under way.
        """
        self.open_prompts()
        command, turn = self.command, self._parser.turn
        if command is None:
            return
        idle = turn is None or turn.outcome in (COMPLETED, CANCELLED) or (command.text is None and turn.outcome)
        if not (idle or command.for_the_model):
            self.drop_command()
            return
        self.command = None
        opened = self._open(command)
        if reply_id and turn is None:  # a copy that lacks the command begins with the reply
            opened.aliases.append(reply_id)

    # Turns that end before the model has replied

    def interrupt(self) -> LoggedTurn | None:
        """The turn that the user has stopped, unless it was a command of their own."""
        self.open_prompts()
        command, turn = self.command, self._parser.turn
        if command and (turn is None or turn.outcome):
            if (command.text and not command.for_the_model) or (command.text or "").startswith(("!", "/compact")):
                self.command = None
                return None
            self.answer()
        self.drop_command()
        return self._parser.turn

    def block(self, notice: Opening, failure: Failure) -> str | None:
        """A hook refused a prompt, which as a rule has no row: the notice quotes it. Gives its turn's key."""
        self.open_prompts()
        self.drop_command()
        turn = self._parser.turn
        if self.queue.refused(notice.text) and turn and not turn.outcome:
            turn.refuse_steering(failure)
            return None
        if not (turn and turn.prompt and not turn.outcome and not turn.events and notice.text in (None, turn.prompt)):
            turn = self._open(notice)
            turn.turn_id = turn.checkpoint = None  # the CLI cannot go on from a notice
        turn.touch(notice.at)
        turn.end(failure)
        return turn.key

    def _open(self, opening: Opening, *, tentative: bool = False) -> LoggedTurn:
        parser = self._parser
        if parser.turn and parser.turn is self.inherited:
            parser.turn, self.requests = None, Requests()
        parser.context["queued"] = opening.queued
        turn = parser.begin(
            opening.row_id, opening.at, opening.text, after=opening.after, place=opening.place, tentative=tentative
        )
        self.queue.next_turn()
        turn.turn_id = turn.checkpoint = opening.row_id or None
        turn.visited.update(filter(None, [opening.folder]))
        turn.absorbed += opening.more
        if opening.original:
            turn.aliases.append(opening.original)
            turn.copied = True
        return turn
