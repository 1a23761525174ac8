"""Makes a queue status or a round report small enough for a record."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from berth.model.rounds import RoundReport
from berth.model.status import QueueStatus
from berth.store.documents import CHUNK_BYTES
from berth.wire.codec import encode

# A cluster that takes the state's records takes these too.
MAX_RECORD_BYTES = CHUNK_BYTES
_MAX_FIELD_BYTES = MAX_RECORD_BYTES // 16

Output = TypeVar("Output", bound=Struct)


def abridged(output: QueueStatus | RoundReport) -> QueueStatus | RoundReport:
    """It keeps its counts. Of its lists and amounts, it keeps those that are small."""
    if isinstance(output, RoundReport) and len(encode(output.queues)) > _MAX_FIELD_BYTES:
        output = replace(output, omitted_queues=output.omitted_queues + len(output.queues))
    return _without_large_fields(output)


def _without_large_fields(output: Output) -> Output:
    emptied = {}
    for name in output.__struct_fields__:
        value = getattr(output, name)
        if len(encode(value)) > _MAX_FIELD_BYTES:
            is_struct = isinstance(value, Struct)
            emptied[name] = _without_large_fields(value) if is_struct else type(value)(())
    return replace(output, **emptied)
