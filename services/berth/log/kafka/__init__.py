"""The log on Apache Kafka.

Writes go through aiokafka's producer. Reads, metadata and elections use its connections, requests
and record batches directly, because its consumer cannot step over a batch that it fails to parse,
and hides why a connection failed.
"""

from berth.log.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
