"""Opaque cursors: a place, and a check that ties it to one owner and one listing.

The check catches damage and mix-ups. It needs no secret, since every read is scoped to its caller's owner anyway.
"""

import base64
import hashlib
from dataclasses import dataclass

from turnlog.model.advice import Advice
from turnlog.model.errors import Code, TurnlogError
from turnlog.model.queries import Key

_CHECK_BYTES = 6
_NUMBER_BYTES = 7


@dataclass(frozen=True, slots=True)
class Cursors:
    owner: str
    listing: str
    """What is paged, and in which order."""

    def write(self, place: Key) -> str:
        body = place[0].to_bytes(_NUMBER_BYTES, signed=True) + place[1].encode()
        seed = f"{self.owner}\0{self.listing}\0".encode(errors="surrogatepass")
        check = hashlib.blake2b(seed + body, digest_size=_CHECK_BYTES).digest()
        return base64.urlsafe_b64encode(check + body).rstrip(b"=").decode()

    def read(self, cursor: str | None) -> Key | None:
        if cursor is None:
            return None
        try:
            body = base64.urlsafe_b64decode(cursor + "==")[_CHECK_BYTES:]
            place = int.from_bytes(body[:_NUMBER_BYTES], signed=True), body[_NUMBER_BYTES:].decode()
            if self.write(place) == cursor:
                return place
        except ValueError:
            pass
        raise TurnlogError(
            Code.INVALID_REQUEST, "This cursor is damaged, or belongs to another request. ", Advice.WHOLE_CURSOR
        )

    def read_number(self, cursor: str | None) -> int:
        """For a place that is only a count of rows or bytes."""
        place = self.read(cursor)
        return max(0, place[0]) if place else 0
