"""The cursor of a listing that goes on from live work to finished work."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

from msgspec import Struct, msgpack

from berth.engine.query.listing import LiveCursor
from berth.model.errors import BerthError
from berth.wire.codec import UNREADABLE


class Cursor(Struct, array_like=True):
    # Without it, the live work has all been listed.
    live: LiveCursor | None = None
    # The history's own cursor.
    finished: str | None = None

    def __str__(self) -> str:
        return urlsafe_b64encode(msgpack.encode(self)).decode()


def read_cursor(text: str) -> Cursor:
    try:
        return msgpack.decode(urlsafe_b64decode(text), type=Cursor)
    except UNREADABLE:
        raise BerthError("the cursor is not valid: give the `next` of the page before") from None
