"""Asks agents for what their pods have written."""

from berth.log.base import Log


class OutputFetcher:
    def __init__(self, log: Log) -> None:
        self._log = log

    async def close(self) -> None:
        pass
