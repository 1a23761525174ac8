"""What both logs promise about leaders: one at a time, and nothing from one that was replaced."""

import asyncio
import signal
import time
from contextlib import AsyncExitStack
from itertools import groupby

import pytest

from berth.log.base import Fenced, LogError
from tests.log.helpers import records_of, start_leader, values_of
from tests.support.processes import wait_until


async def test_standbys_wait_and_one_of_them_follows_a_leader_that_leaves(log):
    leaders = []

    async def stand(name):
        async with log.lead("scheduler") as writer:
            leaders.append(name)
            await writer.commit({"decisions": [(None, name)]})
            await asyncio.sleep(0.5)
            assert leaders.pop() == name

    async with log.lead("scheduler") as writer:
        standbys = asyncio.gather(stand(b"b"), stand(b"c"))
        for _ in range(10):
            await writer.commit({"decisions": [(None, b"a")]})
            await asyncio.sleep(0.1)
        assert leaders == []
    await standbys
    values = await values_of(log, "decisions")
    assert values[:10] == [b"a"] * 10
    assert sorted(values[10:]) == [b"b", b"c"]


async def test_roles_and_pools_have_leaders_of_their_own(bus, log):
    async with AsyncExitStack() as stack:
        other = await stack.enter_async_context(bus._replace(pool=f"{bus.pool}-b").open())
        terms = [log.lead("scheduler"), log.lead("recorder"), other.lead("scheduler")]
        for writer in [await stack.enter_async_context(term) for term in terms]:
            await writer.commit({"invalid": [(None, b"x")]})
    assert len(await values_of(log, "invalid")) == 2


async def test_a_standby_that_gives_up_takes_nothing_with_it(log):
    async with log.lead("scheduler"):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3), log.lead("scheduler"):
                pytest.fail("Two leaders at once.")
    async with log.lead("scheduler") as writer:
        await writer.commit({"decisions": [(None, b"x")]})
    assert await values_of(log, "decisions") == [b"x"]


async def test_a_failed_commit_writes_nothing_and_spends_the_writer(log):
    async with log.lead("scheduler") as writer:
        with pytest.raises(LogError):
            await writer.commit({"decisions": [(None, b"x")], "nodes": [(None, b"x" * (3 << 20))]})
        with pytest.raises(Fenced):
            await writer.commit({"decisions": [(None, b"y")]})
    assert await values_of(log, "decisions") == []


async def test_a_step_that_outlasts_the_lease_does_not_lose_leadership(berth, bus, log):
    async with log.lead("scheduler") as writer:
        standby = start_leader(berth, bus, "standby")
        standby.wait_for("standing")
        time.sleep(7)
        await writer.commit({"decisions": [(b"slow", b"0")]})
    standby.wait_for("leading")
    assert (await records_of(log, "decisions"))[0].key == b"slow"


async def test_standbys_take_over_from_a_paused_and_from_a_killed_leader(berth, bus, log):
    await log.ensure_topics()
    first = start_leader(berth, bus, "first")
    first.wait_for("leading")
    second = start_leader(berth, bus, "second")
    second.wait_for("standing")

    first.send_signal(signal.SIGSTOP)
    second.wait_for("leading")
    first.send_signal(signal.SIGCONT)
    first.wait_for("deposed")
    assert "deposed" not in second.output()

    second.kill()
    wait_until(lambda: first.output().count("leading") == 2, what="the first to lead again")

    decisions, journal = await records_of(log, "decisions"), await records_of(log, "journal")
    assert [int(record.value) for record in decisions] == list(range(len(decisions)))
    assert [int(record.value) for record in journal] == list(range(len(journal)))
    for records in (decisions, journal):
        writers = [key for key, _ in groupby(record.key for record in records)]
        assert writers == [b"first", b"second", b"first"]
