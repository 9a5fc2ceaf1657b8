"""The texts that grow while a run is recorded: its logs, its agent's messages and its answer."""

from turnlog.model import limits, words
from turnlog.model.records import Part
from turnlog.model.updates import Append

from ..redaction.redactor import Redactor
from .commits import GAP_MARK

_STREAMED_ANSWER_CHARS = 4_000_000
_LONGEST_INDENT = 200

_IN_OUTPUT = "[cut: the rest is in the run's output]"
_ANSWER_CUT = f"\n{_IN_OUTPUT}"
OUTPUT_CUT = f"[cut: a run stores at most {limits.OUTPUT_BYTES // limits.MIB} MiB of output]"


class GrowingText:
    """One of a run's growing texts."""

    def __init__(self, part: Part, redactor: Redactor) -> None:
        self._part = part
        self._most, self._cut = limits.OUTPUT_BYTES, OUTPUT_CUT
        self._stream = redactor.stream()
        self._pieces: list[str] = []
        self._offset = 0
        self._full = False
        self._gap = False
        self.mid_line = False

    def add(self, text: str) -> int:
        """How much it adds to the next update. Text past the limit is still a sign of life, and worth one."""
        if self._full or not text:
            return min(len(text), 1)
        self._pieces.append(text)
        self.mid_line = not text.endswith("\n")
        return len(text)

    def rewind(self, offset: int) -> None:
        """Go on from `offset`, after a mark. If the store already has the mark, it passes over it."""
        self._offset, self._full, self._gap = offset, False, True

    def drain(self, *, last: bool) -> Append | None:
        if self._full:
            return None
        text = self._redacted("".join(self._pieces)) if self._pieces else ""
        self._pieces = []
        if last:
            text += self._stream.close()
        if self._gap and (text or last):
            text, self._gap = GAP_MARK + text, False
        size = len(text) if text.isascii() else len(text.encode())
        if self._offset + size > self._most:
            text = f"{text.encode()[: self._most - self._offset].decode(errors='ignore')}\n{self._cut}\n"
            self._full = True
        offset, self._offset = self._offset, self._offset + size
        return Append(self._part, offset, text) if text else None

    def _redacted(self, text: str) -> str:
        return self._stream.feed(text)


class Messages(GrowingText):
    """The part `words`. A message counts from its first character that is not blank."""

    def __init__(self, redactor: Redactor) -> None:
        super().__init__(Part.WORDS, redactor)
        self._most, self._cut = words.WORDS_BYTES, _IN_OUTPUT
        self.count = 0
        self._open = False
        self._indent = ""
        self._exists = False

    def add(self, text: str) -> int:
        text = text.replace(words.END, words.END_PICTURE)
        if not self._open:
            text = self._indent + text
            body = text.lstrip()
            self._indent = text[: len(text) - len(body)].rpartition("\n")[2][-_LONGEST_INDENT:]
            if not body:
                return 0
            text, self._open = self._indent + body, True
            self.count += 1
        return super().add(text)

    def end(self) -> None:
        if self._open:
            super().add(words.END)
        self._open, self._indent = False, ""

    def drain(self, *, last: bool) -> Append | None:
        """The part is made even if it is empty, which tells a reader that the run's output holds no words."""
        empty, self._exists = None if self._exists else Append(Part.WORDS, 0, ""), True
        return super().drain(last=last) or empty

    def _redacted(self, text: str) -> str:
        """Each message by itself, so that no redaction takes the end of one away."""
        *ended, rest = text.split(words.END)
        whole = "".join(self._stream.feed(each) + self._stream.close() + words.END for each in ended)
        return whole + self._stream.feed(rest) if rest else whole


class LastMessage:
    """The agent's last message that is not blank. One that is streamed is cut, since the run's output has all of it."""

    def __init__(self) -> None:
        self._earlier: tuple[str, bool] | None = None
        self._pieces: list[str] = []
        self._streamed = 0

    def begin(self) -> None:
        self._earlier, self._pieces, self._streamed = self._last(), [], 0

    def add(self, text: str) -> None:
        if text and self._streamed < _STREAMED_ANSWER_CHARS:
            self._pieces.append(text[: _STREAMED_ANSWER_CHARS - self._streamed])
        self._streamed += len(text)

    def set(self, text: str) -> None:
        """A whole answer. It is cut only where it repeats a stream that was."""
        repeats_cut = self._streamed > _STREAMED_ANSWER_CHARS
        self.begin()
        if repeats_cut:
            self.add(text)
        else:
            self._pieces.append(text)

    def text(self) -> str | None:
        last = self._last()
        return None if last is None else last[0] + (_ANSWER_CUT if last[1] else "")

    def redacted(self, redactor: Redactor) -> str | None:
        if (last := self._last()) is None:
            return None
        text, is_cut = last
        if not is_cut:
            return redactor.text(text)
        # A stream that is never closed holds back an ending that may be half a secret.
        return redactor.stream().feed(text)[: _STREAMED_ANSWER_CHARS - len(_ANSWER_CUT)] + _ANSWER_CUT

    def _last(self) -> tuple[str, bool] | None:
        """Its text, and whether that is cut."""
        text, is_cut = "".join(self._pieces), self._streamed > _STREAMED_ANSWER_CHARS
        return (text, is_cut) if is_cut or (text and not text.isspace()) else self._earlier
