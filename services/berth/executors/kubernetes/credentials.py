"""Where the API server is, and who the executor is to it."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from berth.model.errors import BerthError


class Credentials:
    """A kubeconfig's, or in a pod that has none, its service account's."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self.configuration = Configuration()
        self._path = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
        self._context = context
        self._renewing = asyncio.Lock()

    async def load(self) -> None:
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and not (self._path or self._context):
                config.load_incluster_config(self.configuration)
            else:
                await config.load_kube_config(
                    self._path or None, self._context, self.configuration, persist_config=False
                )
        except Exception as error:
            # A parser's message may quote the file, which holds secrets.
            is_plain = isinstance(error, config.ConfigException | OSError)
            cause = str(error).rstrip(".") if is_plain else "it is not a kubeconfig"
            raise BerthError(
                f"cannot log in to Kubernetes with {self._path or 'the default credentials'}: "
                f"{cause}. Give a kubeconfig with --kubeconfig"
            ) from None

    async def renew(self) -> None:
        """Tokens expire. Requests that were refused together share one renewal."""
        is_first = not self._renewing.locked()
        async with self._renewing:
            if is_first:
                with suppress(BerthError):
                    await self.load()
