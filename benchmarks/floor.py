"""The floor: what aiokafka and the broker allow, with no policy, state or journal.

It parses Berth's inputs and writes Berth's three decisions for each workload, in transactions.
It has the same advantages as Berth: the batch API, parsing while a commit is under way, and a short
wait between transactions. It does not even store its positions.
"""

import asyncio
import gc
import sys
import time
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

_INPUTS = ("config", "workloads", "reports")


class Floor:
    def __init__(self, producer: AIOKafkaProducer, pool: str) -> None:
        self._producer, self._topic = producer, f"{pool}.decisions"
        self._batches = [producer.create_batch()]
        self._has_output = asyncio.Event()
        self._seq = self._now = 0

    async def decide(self, consumer: AIOKafkaConsumer) -> None:
        while True:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                self._now = max(self._now, time.time_ns() // 1_000_000)
                for record in records:
                    self._answer(orjson.loads(record.value), record.key, record.timestamp)
                self._has_output.set()

    async def commit(self) -> None:
        producer = self._producer
        while await self._has_output.wait():
            self._has_output.clear()
            batches, self._batches = self._batches, [producer.create_batch()]
            await producer.begin_transaction()
            sent = [await producer.send_batch(each, self._topic, partition=0) for each in batches]
            await asyncio.gather(*sent)
            await producer.commit_transaction()

    def _answer(self, event: dict[str, Any], key: bytes | None, submitted: int) -> None:
        kind, now, seq = event["type"], self._now, self._seq + 1
        if kind == "config.applied":
            accepted = {"type": "config.accepted", "v": 1, "seq": seq, "time": now, "revision": 1}
            return self._write(key, accepted | {"config": event["config"]})
        name = event["id"]
        decision = {
            "type": "workload.finished",
            "v": 1,
            "seq": seq,
            "time": now,
            "id": name,
            "queue": name.partition(".")[0],  # A report names no queue, and there is no state.
            "class": "small",
        }
        if kind == "workload.completed":
            decision |= {"attempt": event["attempt"], "nodes": {}, "outcome": "Succeeded"}
            return self._write(key, decision)
        decision |= {"namespace": "default", "name": name, "priority": event["priority"]}
        self._write(key, decision | {"type": "workload.queued", "submittedTime": submitted})
        pods = {
            "name": "main",
            "count": 1,
            "requests": event["requests"],
            "flavors": {"cpu": "default", "memory": "default"},
            "nodeSelector": {},
            "tolerations": (),
        }
        decision |= {
            "type": "workload.admitted",
            "seq": seq + 1,
            "attempt": 1,
            "borrowing": False,
            "borrowed": {},
            "podSets": (pods,),
            "payload": event["payload"],
        }
        return self._write(key, decision)

    def _write(self, key: bytes | None, decision: dict[str, Any]) -> None:
        self._seq += 1
        value = orjson.dumps(decision)
        while self._batches[-1].append(timestamp=self._now, key=key, value=value) is None:
            self._batches.append(self._producer.create_batch())


async def serve(servers: list[str], pool: str) -> None:
    sender.BACKOFF_OVERRIDE = 0.002
    gc.set_threshold(25_000, 1, 2000)
    producer = AIOKafkaProducer(
        bootstrap_servers=servers,
        transactional_id=f"{pool}.floor",
        max_batch_size=900 << 10,
        retry_backoff_ms=30,
    )
    consumer = AIOKafkaConsumer(
        bootstrap_servers=servers,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        max_partition_fetch_bytes=2 << 20,
    )
    async with producer, consumer:
        names = [f"{pool}.{topic}" for topic in _INPUTS]
        partitions = [TopicPartition(n, p) for n in names for p in await producer.partitions_for(n)]
        consumer.assign(partitions)
        for partition in partitions:
            await consumer.position(partition)
        floor = Floor(producer, pool)
        print("ready", flush=True)
        await asyncio.gather(floor.decide(consumer), floor.commit())


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1].split(","), sys.argv[2]))
