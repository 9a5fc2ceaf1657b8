"""What became of the messages that were typed while Claude worked, as the `queue-operation` rows show it."""

from turnlog.model.records import Json

from .authors import Sender, author_of, is_slash_command, typed

_DELIVERED = "absorbed_mid_turn"


class Queue:
    """A message that is dequeued gets a prompt's row. One that is removed was handed to the turn that is running.

    Some versions log no more than that removal, and others add an attachment or a row, before it or after. Only later
    versions say which message they removed.
    """

    def __init__(self) -> None:
        self._waiting: list[str] = []
        """An empty text stands for one that the user did not type."""
        self._removed: list[str] = []
        self._logged: list[str] = []
        self._dequeued = self._refused = False

    def __bool__(self) -> bool:
        return any(self._waiting)

    def apply(self, row: Json) -> None:
        operation, text = row.get("operation"), typed(row.get("content"))
        text = text if author_of(row, text) is Sender.USER else ""
        if operation == "enqueue":
            self._waiting.append(text)
        elif operation == "dequeue":
            self._dequeued, self._refused = True, False
            del self._waiting[:1]
        elif operation == "popAll":  # taken back into the editor
            self._waiting = [each for each in self._waiting if not each]
        elif operation == "remove" and row.get("reason", _DELIVERED) == _DELIVERED:
            if row.get("content") is None:  # a command waits for the turn's end
                text = next((each for each in self._waiting if each and not is_slash_command(each)), "")
            _discard(self._waiting, text)
            if text and not is_slash_command(text):
                self._removed.append(text)
        else:
            self._refused = row.get("reason") == "dropped_by_hook"
            _discard(self._waiting, text)

    def logged(self, text: str) -> None:
        """The message has an attachment or a row of its own, which says whose it is."""
        self._logged.append(text)

    def prompted(self, text: str) -> bool:
        """Note a prompt's row, and say whether its message was handed to the running turn."""
        removed = _discard(self._removed, text)
        _discard(self._waiting, text)
        if not (self._dequeued or removed):  # it did not have to wait, so what seems to wait was lost at an exit
            self._waiting.clear()
        self._dequeued = False
        return removed

    def refused(self, text: str | None) -> bool:
        """Note that a hook blocked this message, and say whether it was meant for the running turn."""
        _discard(self._waiting, text or "")
        refused, self._refused = self._refused, False
        return refused

    def take_unlogged(self) -> list[str]:
        """The messages that were handed to the turn since the last call, and that only the queue shows."""
        removed, self._removed = self._removed, []
        return [text for text in removed if not self._was_logged(text)]

    def next_turn(self) -> None:
        self._removed, self._logged = [], []

    def _was_logged(self, text: str) -> bool:
        """An attachment has the images that were pasted into a message, which the queue may leave out."""
        with_images = (each for each in self._logged if each.startswith(f"{text}\n[image]"))
        return _discard(self._logged, next(with_images, text))


def _discard(texts: list[str], text: str) -> bool:
    if found := text in texts:
        texts.remove(text)
    return found
