"""The supervisor's end of a command's channel. The command can neither stall nor fill it."""

import socket
from contextlib import suppress

import msgspec

from berth.model.channel import FromCommand

_MAX_LINE_BYTES = 1 << 16
_MAX_UNSENT_BYTES = 4 << 20

_decode = msgspec.json.Decoder(FromCommand).decode


class Channel:
    def __init__(self, first_line: bytes) -> None:
        self._ours, self.theirs = socket.socketpair()
        self._ours.setblocking(False)
        self._unread = b""
        self.unsent = bytearray(first_line + b"\n")

    def fileno(self) -> int:
        return self._ours.fileno()

    def send(self, line: bytes) -> None:
        if len(self.unsent) < _MAX_UNSENT_BYTES:
            self.unsent += line + b"\n"

    def flush(self) -> None:
        try:
            del self.unsent[: self._ours.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()

    def receive(self) -> list[FromCommand] | None:
        """None once the command has closed it."""
        try:
            if not (data := self._ours.recv(_MAX_LINE_BYTES)):
                return None
        except BlockingIOError:
            return []
        except OSError:
            return None
        *lines, rest = (self._unread + data).split(b"\n")
        self._unread, found = rest[-_MAX_LINE_BYTES:], []
        for line in lines:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                found.append(_decode(line))
        return found

    def close(self) -> None:
        self._ours.close()
        self.theirs.close()
