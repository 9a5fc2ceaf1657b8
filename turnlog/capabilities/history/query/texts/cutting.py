"""Where a page of a long text ends."""

from collections.abc import Sequence

from turnlog.model.limits import KIB

from ...redaction.patterns import Span
from ...redaction.redactor import boundary, masked
from ..replies.truncation import size

MARGIN = 16 * KIB
"""How far beyond both edges of a page secrets are looked for: more than the largest private key."""
CHARACTER_BYTES = 4


def cut_page(data: bytes, spans: Sequence[Span], start: int, room: int) -> tuple[str, int]:
    """As much from `start` on as takes `room` characters in JSON, with these secrets masked, and where that ends."""
    count = room
    while True:
        end = max(start, boundary(data, min(len(data), start + max(count, CHARACTER_BYTES))))
        if end == start < len(data):  # bytes that are no UTF-8
            end += 1
        # A page never ends inside a secret.
        end = next(((first if first > start else last) for first, last in spans if first < end < last), end)
        text = masked(data, spans, start, end).decode(errors="replace")
        if (taken := size(text) - 2) <= room or count <= CHARACTER_BYTES:
            return text, end
        count = min(count - 1, (end - start) * room // taken)
