"""The right to act, which one executor of a kind and name has at a time."""

import asyncio

from berth.log.base import Fenced, Writer
from berth.runtime.context import Clock

_CONFIRM_EVERY_SECONDS = 0.5
# Neither log elects another leader before the last has been silent for five seconds.
_TRUSTED_MILLIS = 4000


class Leadership:
    def __init__(self, writer: Writer, uptime: Clock) -> None:
        self._writer = writer
        self._uptime = uptime
        self._trusted_until = uptime() + _TRUSTED_MILLIS

    def check(self) -> None:
        """Call this right before each write to the back end. It raises `Fenced`.

        A pause can still fall between the two, so make the write a compare-and-set too.
        """
        if self._uptime() >= self._trusted_until:
            raise Fenced("Another executor may have taken over.")

    async def keep(self) -> None:
        """Raises once it is lost, or may have been while this process stood still."""
        try:
            while True:
                asked = self._uptime()
                await self._writer.commit({})
                self.check()
                self._trusted_until = asked + _TRUSTED_MILLIS
                await asyncio.sleep(_CONFIRM_EVERY_SECONDS)
        finally:
            self._trusted_until = 0
