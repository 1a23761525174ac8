"""All that Berth uses of aiokafka beyond its documented API, and the requests that it lacks.

No other module imports its connections, protocol or record formats, and nothing here changes
them. `tests/log/test_internals.py` fails when a release of aiokafka changes what is used.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO
from itertools import count, islice, repeat
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.codec import snappy_decode
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import (
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    SyncGroupRequest,
)
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.transaction import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactBytes,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
)
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import decode_varint

from berth.log.base import WithHeaders

__all__ = [
    "AddPartitionsToTxnRequest",
    "BatchBuilder",
    "CreateTopicsRequest",
    "DefaultRecordBatch",
    "DescribeConfigsRequest",
    "EndTxnRequest",
    "FindCoordinatorRequest",
    "HeartbeatRequest",
    "InitProducerIdRequest",
    "JoinGroupRequest",
    "LeaveGroupRequest",
    "OffsetRequest",
    "SyncGroupRequest",
    "decode_varint",
    "snappy_decode",
]

READ_UNCOMMITTED, READ_COMMITTED = 0, 1
_RIGHT_TO_WRITE = 1 << 4

LOGGERS = (
    "aiokafka",
    "aiokafka.cluster",
    "aiokafka.conn",
    "aiokafka.producer.message_accumulator",
    "aiokafka.producer.producer",
    "aiokafka.producer.sender",
)
_silenced = ContextVar("silenced", default=False)
for _name in LOGGERS:
    logging.getLogger(_name).addFilter(lambda _: not _silenced.get())


@contextmanager
def silenced() -> Iterator[None]:
    """aiokafka logs each retry as an error, and at DEBUG the bytes of a login.

    This drops what it logs for Berth's own clients. Those of the program log as they always did.
    """
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


class _Bearer(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        # A broker refuses a token with a challenge, which aiokafka takes for a welcome.
        if payload:
            raise errors.SaslAuthenticationFailed("token")
        return await super().step(payload)


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    def __init__(self, host: str, port: int, **settings: Any) -> None:
        super().__init__(host, port, **settings)
        self._tokens = settings.get("sasl_oauth_token_provider")

    def authenticator_oauth(self) -> _Bearer:
        return _Bearer(sasl_oauth_token_provider=self._tokens)


class _TopicId:
    """Sixteen bytes, as hex. All zeros stand for none, which is the empty string here."""

    @staticmethod
    def encode(value: str) -> bytes:
        return bytes.fromhex(value).ljust(16, b"\0")

    @staticmethod
    def decode(data: BytesIO) -> str:
        value = data.read(16)
        return value.hex() if any(value) else ""


_TEXT = CompactString("utf-8")
_NUMBERS = CompactArray(Int32)


def _fields(**fields: Any) -> Any:
    return Schema(*fields.items(), tagged_fields=())


def _rows(**fields: Any) -> Any:
    return CompactArray(*fields.items(), tagged_fields=())


def _define(key: int, version: int, request: Any, response: Any) -> Any:
    api = {"API_KEY": key, "API_VERSION": version}
    answer = type("Response", (Response,), api | {"SCHEMA": response})
    return type("Request", (RequestStruct,), api | {"SCHEMA": request, "RESPONSE_TYPE": answer})


# Kafka has had the first two since 3.1, and the third since 3.0.
_MetadataV12 = _define(
    3,
    12,
    _fields(topics=_rows(id=_TopicId, name=_TEXT), auto_create=Boolean, with_rights=Boolean),
    _fields(
        throttle_ms=Int32,
        brokers=_rows(id=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=_rows(
            error=Int16,
            name=_TEXT,
            id=_TopicId,
            is_internal=Boolean,
            partitions=_rows(
                error=Int16,
                number=Int32,
                leader=Int32,
                epoch=Int32,
                replicas=_NUMBERS,
                in_sync=_NUMBERS,
                offline=_NUMBERS,
            ),
            rights=Int32,
        ),
    ),
)
_FetchV13 = _define(
    1,
    13,
    _fields(
        replica=Int32,
        wait_ms=Int32,
        min_bytes=Int32,
        max_bytes=Int32,
        isolation=Int8,
        session=Int32,
        session_epoch=Int32,
        topics=_rows(
            id=_TopicId,
            partitions=_rows(
                number=Int32,
                epoch=Int32,
                offset=Int64,
                last_epoch=Int32,
                start=Int64,
                max_bytes=Int32,
            ),
        ),
        forgotten=_rows(id=_TopicId, partitions=_NUMBERS),
        rack=_TEXT,
    ),
    _fields(
        throttle_ms=Int32,
        error_code=Int16,
        session=Int32,
        topics=_rows(
            id=_TopicId,
            partitions=_rows(
                number=Int32,
                error=Int16,
                end=Int64,
                stable=Int64,
                start=Int64,
                aborted=_rows(producer=Int64, first=Int64),
                preferred_replica=Int32,
                records=CompactBytes,
            ),
        ),
    ),
)
_DescribeTransactionsV0 = _define(
    65,
    0,
    _fields(ids=CompactArray(_TEXT)),
    _fields(
        throttle_ms=Int32,
        states=_rows(
            error=Int16,
            id=_TEXT,
            state=_TEXT,
            timeout_ms=Int32,
            start_ms=Int64,
            producer=Int64,
            epoch=Int16,
            topics=_rows(name=_TEXT, partitions=_NUMBERS),
        ),
    ),
)


class _IfSupported(NamedTuple):
    """A request of ours where the broker knows it, and otherwise one of aiokafka's."""

    ours: Any
    otherwise: Any

    def prepare(self, versions: Mapping[int, tuple[int, int]]) -> Any:
        oldest, newest = versions.get(self.ours.API_KEY, (0, -1))
        if oldest <= self.ours.API_VERSION <= newest:
            return self.ours
        return self.otherwise.prepare(versions)


class PartitionState(NamedTuple):
    number: int
    leader: int
    epoch: int
    replicas: list[int]
    in_sync: list[int]


def metadata_request(names: Sequence[str] | None, with_rights: bool = False) -> Any:
    """For these topics, or with None for all. It creates none."""
    topics = None if names is None else [("", name) for name in names]
    older = MetadataRequest(names, allow_auto_topic_creation=False)
    return _IfSupported(_MetadataV12(topics, False, with_rights), older)


def topics_in(metadata: Any) -> Iterator[tuple[int, str, str, list[PartitionState], bool]]:
    """Each topic's error, name, id and partitions, and whether we may write it, for all we know.

    An old broker gives no id, no epochs and no rights.
    """
    if metadata.API_VERSION == _MetadataV12.API_VERSION:
        for error, name, id, _, rows, rights in metadata.topics:
            # Whoever sees a topic has some right to it, so none means that the broker did not say.
            may_write = rights <= 0 or bool(rights & _RIGHT_TO_WRITE)
            yield error, name, id, [PartitionState(*row[1:6]) for row in rows], may_write
    else:
        for error, name, _, rows in metadata.topics:
            states = [PartitionState(row[1], row[2], 0, row[3], row[4]) for row in rows]
            yield error, name, "", states, True


class Wanted(NamedTuple):
    name: str
    topic_id: str
    number: int
    offset: int


def fetch_request(wanted: list[Wanted], wait_ms: int, max_bytes: int, each_bytes: int) -> Any:
    """By id, so that no offset is ever looked up in another topic of the same name."""
    limits = wait_ms, 1, max_bytes, READ_COMMITTED
    older = FetchRequest(*limits, [(w.name, [(w.number, w.offset, each_bytes)]) for w in wanted])
    if not all(each.topic_id for each in wanted):
        return older
    topics = [(w.topic_id, [(w.number, -1, w.offset, -1, -1, each_bytes)]) for w in wanted]
    return _IfSupported(_FetchV13(-1, *limits, 0, -1, topics, [], ""), older)


def fetched_in(response: Any) -> Iterator[tuple[str, int, int, int, list[tuple[int, int]], bytes]]:
    """Each partition's topic as asked for, number, error, stable end, aborts and batches."""
    for topic, answers in response.topics:
        for number, error, _, stable, _, aborted, *_, data in answers:
            yield topic, number, error, stable, aborted or [], data or b""


def transaction_request(transactional_id: str) -> Any:
    return _IfSupported(_DescribeTransactionsV0([transactional_id]), metadata_request([]))


def transaction_in(response: Any) -> tuple[int, str]:
    """The error and the transaction's state, which is empty if the broker is too old to say."""
    for error, _, state, *_ in getattr(response, "states", ()):
        return error, state
    return 0, ""


def fill(batch: Any, messages: WithHeaders, first: int, now: int) -> int:
    """Add the messages from `first` on to a new batch, and return how many it had room for.

    It takes a first of any size. The documented `append` costs three times as much.
    """
    columns = messages.keys, messages.values, messages.headers
    rest = [islice(column, first, None) for column in columns]
    added = map(batch._builder.append, count(), repeat(now), *rest)
    batch._relative_offset = taken = sum(map(bool, iter(added.__next__, None)))
    return taken
