"""Bearer tokens. The `tokens` topic has the hash of each, so that every server knows them all."""

import asyncio
import hashlib
import hmac
import secrets
from collections.abc import Callable
from contextlib import aclosing, suppress

from msgspec.structs import asdict

from berth.client.outages import logger
from berth.log.base import Log, Positions, Record, ends_of
from berth.model.api import NewToken, TokenInfo, TokenRequest
from berth.model.errors import BerthError, NotFound
from berth.model.limits import FORMAT_VERSION, to_millis
from berth.model.topics import TOKENS
from berth.runtime.clock import wall_clock
from berth.wire.codec import UNREADABLE, decoder, encode

# Lets a scanner of secrets know one.
_PREFIX = "berth"


class StoredToken(TokenInfo, kw_only=True, omit_defaults=False):
    """A value of the topic. Its key is `id`, and a null value revokes it."""

    v: int = FORMAT_VERSION
    # Of the whole token, in hex. It has 256 random bits, so a slow hash would add nothing.
    sha256: str


_decode: Callable[[bytes], StoredToken] = decoder(StoredToken)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _info(stored: StoredToken) -> TokenInfo:
    return TokenInfo(**{name: getattr(stored, name) for name in TokenInfo.__struct_fields__})


def id_of(token: str) -> str:
    """A token's id is its middle part. An id stands for itself."""
    return token.removeprefix(f"{_PREFIX}_").partition("_")[0]


class TokenStore:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._tokens: dict[str, StoredToken] = {}
        self._positions: Positions | None = None
        self._topic_ids: dict[str, str] = {}
        self._reading = asyncio.Lock()

    def check(self, token: str) -> TokenInfo | None:
        """As of the last `refresh`."""
        stored = self._tokens.get(id_of(token))
        if stored is None or not hmac.compare_digest(stored.sha256.encode(), _hash(token).encode()):
            return None
        return stored if stored.expires_time is None or stored.expires_time > wall_clock() else None

    async def create(self, request: TokenRequest) -> NewToken:
        if request.user.startswith("@"):
            raise BerthError(f"{request.user} names a group, and a token is for one user")
        id, now, seconds = secrets.token_hex(6), wall_clock(), request.expires_in_seconds
        token = f"{_PREFIX}_{id}_{secrets.token_urlsafe(32)}"
        info = TokenInfo(
            id=id,
            user=request.user,
            groups=tuple(group.removeprefix("@") for group in request.groups),
            created_time=now,
            expires_time=now + to_millis(seconds) if seconds else None,
            note=request.note,
        )
        stored = StoredToken(**asdict(info), sha256=_hash(token))
        await self._log.publish({TOKENS: [(id.encode(), encode(stored))]})
        return NewToken(**asdict(info), token=token)

    async def all(self) -> list[TokenInfo]:
        await self.refresh()
        return [_info(stored) for stored in self._tokens.values()]

    async def revoke(self, id: str) -> TokenInfo:
        await self.refresh()
        if (stored := self._tokens.get(id)) is None:
            raise NotFound("there is no such token: `berth token list` gives their ids")
        await self._log.publish({TOKENS: [(id.encode(), None)]})
        await self.refresh()
        return _info(stored)

    async def refresh(self) -> None:
        """It reads the topic whole if that has changed, so no revocation can be missed."""
        async with self._reading:
            ends = ends_of(await self._log.spans(TOKENS))
            topic_ids = await self._log.topic_ids([TOKENS])
            if (ends, topic_ids) == (self._positions, self._topic_ids):
                return
            tokens: dict[str, StoredToken] = {}
            async with aclosing(self._log.read(TOKENS)) as batches:
                async for records in batches:
                    for record in records:
                        _take(tokens, record)
            self._tokens, self._positions, self._topic_ids = tokens, ends, topic_ids


def _take(tokens: dict[str, StoredToken], record: Record) -> None:
    id = (record.key or b"").decode(errors="replace")
    tokens.pop(id, None)
    if record.value is not None:
        with suppress(*UNREADABLE):
            # A newer format may narrow a token in ways that we would not honour.
            if (stored := _decode(record.value)).v == FORMAT_VERSION and stored.id == id:
                tokens[id] = stored
                return
        logger.warning("offset %d of %s is no token that can be used", record.offset, record.topic)
