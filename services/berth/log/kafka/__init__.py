"""The log on Apache Kafka.

Writes go through aiokafka's producer, by its public API. Its consumer cannot step over a batch that
it fails to parse, inflates one without limit and knows no topic ids, and its clients hide why a
connection failed. So reads, metadata and elections use its connections, through `internals`.
"""

from berth.log.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
