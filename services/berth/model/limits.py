"""The stated limits on input, and the field types that enforce them."""

from typing import Annotated

from msgspec import Meta

FORMAT_VERSION = 1

MAX_MESSAGE_BYTES = 1 << 20
MAX_CONFIG_BYTES = 4 << 20
MAX_PAYLOAD_BYTES = 256 << 10
MAX_NESTING = 64
MAX_NAME_LENGTH = 253
MAX_POD_SETS = 32
MAX_PODS = 100_000
# Of one workload: the resources that it names, and its selector, affinity and toleration terms.
MAX_RESOURCES = 128
MAX_TERMS = 1024
MAX_TOPOLOGY_LEVELS = 16
MAX_SLICE_LAYERS = 3
MAX_DEPENDENCIES = 1000
MAX_GATES = 32
MAX_ARRAY_SIZE = 100_000
MAX_AMOUNT = 1 << 63
MAX_DEVICES_PER_NODE = 1024
MAX_REMEMBERED_IDS = 200_000
# A time plus a duration must still be a date that any language can print.
LATEST_TIME = 10**14

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
ShortText = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
# A node's name is a level of an MQTT topic, and a tenant's is a part of a Kafka topic.
NodeName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^/+#\x00]*$")]
TenantName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,128}\Z")]
Labels = dict[Name, ShortText]

Integer = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
Count = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
PodCount = Annotated[int, Meta(ge=1, le=MAX_PODS)]
Millis = Annotated[int, Meta(ge=0, le=LATEST_TIME)]
Seconds = Annotated[float, Meta(ge=0, le=10**10)]
PositiveSeconds = Annotated[float, Meta(ge=0.001, le=10**10)]


def to_millis(seconds: float) -> int:
    return round(seconds * 1000)
