"""Creates the topics of the tenants that a config names."""

from berth.log.base import Log, LogError
from berth.model import topics
from berth.model.config import Config
from berth.runtime.logs import Logger
from berth.runtime.replies import ReplyTopics


class TenantTopics:
    def __init__(self, log: Log, replies: ReplyTopics, logger: Logger) -> None:
        self._log = log
        self._replies = replies
        self._logger = logger
        self._tenants: set[str] = set()

    async def create(self, config: Config | None) -> None:
        """Before the config's answer is visible, so that its tenants can submit at once."""
        queues = config.queues.values() if config else ()
        new = {queue.tenant for queue in queues if queue.tenant} - self._tenants
        if not new:
            return
        self._tenants |= new
        await self._replies.prepare(new)
        try:
            await self._log.ensure_topics([topics.workloads_topic(name) for name in sorted(new)])
        except LogError as error:
            self._logger.warning(
                "cannot create tenants' topics: have an administrator run `berth init`",
                cause=str(error),
            )
