"""A downstream system with a plain Kafka client and nothing of Berth.

    pip install confluent-kafka
    python kafka_downstream.py HOST:PORT [POOL] [STATE_FILE]

Its work is to wait for the payload's `seconds`. Put your own in `start`, `stop` and `has_ended`.
For TLS or a login, put librdkafka's properties in the file that BERTH_KAFKA_CONFIG names.
"""

import json
import os
import shelve
import sys
import time
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

servers = sys.argv[1]
pool = sys.argv[2] if len(sys.argv) > 2 else "berth"
state_file = sys.argv[3] if len(sys.argv) > 3 else f"{pool}-downstream"

kafka = {"bootstrap.servers": servers}
for line in Path(os.environ.get("BERTH_KAFKA_CONFIG") or os.devnull).read_text().splitlines():
    name, is_setting, value = map(str.strip, line.partition("="))
    if is_setting and not name.startswith("#"):
        kafka[name] = value

end_times = {}


def start(admission):
    print(f"running {admission['id']}, attempt {admission['attempt']}", flush=True)
    end_times[admission["id"]] = time.time() + (admission["payload"] or {}).get("seconds", 0)


def stop(admission):
    del end_times[admission["id"]]


def has_ended(admission):
    return time.time() >= end_times[admission["id"]]


producer = Producer(kafka | {"enable.idempotence": True})
running, reported_at = {}, {}


def report(kind, decision):
    event = {"type": f"workload.{kind}", "id": decision["id"], "attempt": decision["attempt"]}
    is_admission = decision["type"] == "workload.admitted"
    event["admissionSeq"] = decision.get("seq" if is_admission else "admissionSeq")
    producer.produce(f"{pool}.reports", json.dumps(event), key=decision["id"])
    reported_at[decision["id"]] = time.monotonic()


def act(id, decision, last_reports):
    """`decision` is the latest about the workload, or None if it holds nothing any more."""
    if id in running:
        stop(running.pop(id))  # Whatever follows an admission ends that attempt.
    if decision is None:
        last_reports.pop(id, None)
        reported_at.pop(id, None)
        return
    attempt, kind = last_reports.get(id, (None, None))
    if attempt == decision["attempt"]:  # Started before: never start it again.
        report(kind, decision)
    elif decision["type"] == "workload.evicted":
        report("stopped", decision)
    elif not decision.get("adopted"):
        last_reports[id] = decision["attempt"], "stopped"
        last_reports.sync()
        start(decision)
        running[id] = decision
        report("started", decision)


consumer = Consumer(
    {
        **kafka,
        "group.id": f"{pool}.downstream",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        # Without this you would act on decisions that were never committed.
        "isolation.level": "read_committed",
    }
)
topic = f"{pool}.admissions"
unread = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
if not unread:
    sys.exit(f"There is no topic {topic}: run `berth init` or start a scheduler first.")
consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])

latest = {}
with shelve.open(state_file) as last_reports:
    while True:
        message = consumer.poll(0.1)
        if message is not None and message.error() is None:
            decision = message.value() and json.loads(message.value())
            # On any other type, such as admission.unknown, keep what we knew.
            if not decision or decision["type"] in ("workload.admitted", "workload.evicted"):
                latest[(message.key() or b"").decode()] = decision
        elif message is not None and message.error().code() == KafkaError._PARTITION_EOF:
            unread.discard(message.partition())
        if unread:  # What has been read so far may be history.
            continue
        for id in list(latest):
            act(id, latest.pop(id), last_reports)
        for admission in [each for each in running.values() if has_ended(each)]:
            stop(running.pop(admission["id"]))
            last_reports[admission["id"]] = admission["attempt"], "completed"
            last_reports.sync()
            report("completed", admission)
        for id, admission in running.items():
            lease = admission.get("leaseSeconds")
            if lease and time.monotonic() > reported_at[id] + lease / 3:
                report("started", admission)
        producer.poll(0)
