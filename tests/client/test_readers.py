import asyncio
import json
import random
from contextlib import aclosing

import pytest

from berth import BerthError, Client
from berth.client.execution.admissions import follow_admissions
from tests.client.support import Desk, running
from tests.support.processes import eventually


def rejections(desk, count):
    fields = {"reason": "QueueFull", "message": ""}
    return [(b"w", json.dumps(desk.decision("rejected", "w", **fields)).encode()) for _ in count]


async def first_seqs(client, from_seq, count=3):
    async with aclosing(client.decisions(from_seq)) as decisions:
        return [(await anext(decisions)).seq for _ in range(count)]


async def test_decisions_start_at_any_seq_though_offsets_have_gaps(bus):
    chance = random.Random(6)
    async with Desk.open(bus) as desk, Client(bus.address, bus.pool) as client:
        async with desk.log.lead("scheduler") as writer:
            while desk.seq < 12_000:
                batch = rejections(desk, range(chance.randint(1, 1500)))
                await writer.commit({"decisions": [*batch, (None, b"\xff no decision")]})

        for seq in (1, desk.seq - 2, *chance.sample(range(1, desk.seq - 2), 5)):
            assert await first_seqs(client, seq) == [seq, seq + 1, seq + 2]
        everything = [decision.seq async for decision in client.decisions(0, follow=False)]
        assert everything == list(range(1, desk.seq + 1))

        future = asyncio.create_task(first_seqs(client, desk.seq + 2))
        await desk.log.publish({"decisions": rejections(desk, range(4))})
        assert await future == [desk.seq - 2, desk.seq - 1, desk.seq]


async def test_an_expired_seq_is_an_error_that_says_where_to_start(desk):
    desk.seq = 500
    await desk.log.publish({"decisions": rejections(desk, range(5))})
    async with Client(desk.bus.address, desk.bus.pool) as client:
        with pytest.raises(BerthError, match=r"7 to 500 .* expired: start from seq 501"):
            await first_seqs(client, 7)
        assert await first_seqs(client, 0) == [501, 502, 503]


async def test_a_late_reader_sees_the_present_and_then_every_change(bus):
    chance = random.Random(6)
    truth, view, firsts = {}, {}, []

    async def change():
        id = f"w{chance.randrange(12)}"
        if chance.random() < 0.3:
            truth.pop(id, None)
            await desk.release(id)
        else:
            truth[id] = (await desk.admit(id))["seq"]

    async def follow():
        async for changes in follow_admissions(desk.log):
            firsts.append(dict(changes))
            view.update({id: holding.seq for id, holding in changes.items() if holding})
            for id in [id for id, holding in changes.items() if holding is None]:
                del view[id]

    async with Desk.open(bus) as desk:
        await desk.admit("history")
        await desk.release("history")
        for _ in range(20):
            await change()
        async with running(follow()):
            for _ in range(40):
                await change()
            await eventually(lambda: view == truth)
    assert not any("history" in changes for changes in firsts)
