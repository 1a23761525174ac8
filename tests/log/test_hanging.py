"""A transaction that its coordinator has ended, but whose markers never reached a partition.

A broker that is killed at the wrong instant leaves one. Here a broker that does not verify
transactions is given records for a partition that the transaction never named.
"""

import uuid

import pytest
from aiokafka import AIOKafkaProducer

from berth.log import Bus
from berth.log.base import LogError
from tests.log.helpers import values_of
from tests.support.kafka import Broker


async def leave_hanging(bus, commit):
    """Write to `decisions` and `state` in one transaction, whose marker reaches only the first."""
    servers, id = bus.address.removeprefix("kafka://"), f"{bus.pool}.scheduler"
    async with AIOKafkaProducer(bootstrap_servers=servers, transactional_id=id) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(f"{bus.pool}.decisions", b"old")
        producer._txn_manager.maybe_add_partition_to_txn = lambda partition: None
        await producer.send_and_wait(f"{bus.pool}.state", b"old", key=b"head")
        await (producer.commit_transaction if commit else producer.abort_transaction)()


async def test_a_new_leader_ends_it_as_the_coordinator_did_or_refuses_to_guess(tmp_path, caplog):
    caplog.set_level("CRITICAL", "aiokafka")  # For this test's own producers.
    caplog.set_level("WARNING")
    with Broker(tmp_path, {"transaction.partition.verification.enable": "false"}) as broker:
        for commit, seen in (True, [b"old"]), (False, []):
            bus = Bus(f"kafka://{broker.address}", uuid.uuid4().hex)
            async with bus.open() as log:
                await log.ensure_topics()
                await leave_hanging(bus, commit)
                async with log.lead("scheduler") as writer:
                    assert await values_of(log, "state") == seen
                    await writer.commit({"decisions": [(None, b"new")], "state": [(b"2", b"new")]})
                    assert await values_of(log, "state") == [*seen, b"new"]
                    assert await values_of(log, "decisions") == [*seen, b"new"]

        bus = Bus(f"kafka://{broker.address}", "forgotten")
        async with bus.open() as log:
            await log.ensure_topics()
            await leave_hanging(bus, commit=True)
            settings = {
                "bootstrap_servers": broker.address,
                "transactional_id": "forgotten.scheduler",
            }
            async with AIOKafkaProducer(**settings):
                pass  # Fencing makes the coordinator forget the outcome.
            with pytest.raises(LogError, match=r"hangs on forgotten\.state-0"):
                async with log.lead("scheduler"):
                    pass
