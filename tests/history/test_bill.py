"""Bills, and a queue's use over time."""

import random
from collections import Counter

import pytest

from berth.model.errors import BerthError
from berth.model.history import UsageQuery
from berth.model.quantity import MILLI
from berth.summary.report import Report
from berth.wire.config import parse_config
from tests.engine.harness import Pool
from tests.history.support import HOUR, NOW, bill, change_last, decisions_of, indexed, publish
from tests.summary.streams import Stream, on_a_clock, random_stream


def config(**prices):
    return parse_config({"flavors": {"rf": {"prices": prices}}})


def priced(stream, time, **prices):
    return change_last(stream.config(time), config=config(**prices))


@pytest.mark.parametrize("seed", range(8))
async def test_the_hours_are_the_recorders_whatever_the_clock_does(embedded_bus, seed):
    rng, stream = random.Random(seed), random_stream(seed)
    step, stated = rng.choice([-9_000_000, 9_000_000]), seed % 4 != 3
    stream[150:] = [on_a_clock(each, step * (seed % 2), stated) for each in stream[150:]]
    await publish(embedded_bus, stream)
    early, late = stream[160].time + 1, stream[-40].time + 1
    async with indexed(embedded_bus) as history:
        for since, until in (None, None), (early, None), (None, late), (early, late):
            offset = stream[-1].clock_offset
            if not stated and step < 0 and (since or until):
                continue  # The clock showed these times twice.
            report = Report(None, title="", since=since, until=until, clock_offset=offset)
            report.add(stream)
            seconds = {
                (queue, user or None, resource): used / MILLI
                for queue, users in report.finish().summary.used_seconds_by_user.items()
                for user, resources in users.items()
                for resource, used in resources.items()
                if used
            }
            billed = Counter()
            by = "queue", "user", "class", "flavor"
            for line in (await bill(history, *by, since=since, until=until)).lines:
                for resource, hours in line.hours.items():
                    unit = 1 << 30 if resource == "memory" else 1
                    billed[line.queue, line.user, resource] += hours * HOUR * unit
            assert seconds
            assert billed == pytest.approx(seconds, rel=1e-6, abs=0.002)


async def test_an_hour_costs_its_own_price_and_the_first_price_counts_backwards(embedded_bus):
    stream = Stream().config(0).queued(0, "long", user="ada").admitted(0, "long", cpu=2)
    priced(stream, HOUR, cpu=10)
    stream.queued(HOUR, "short", user="bo").admitted(HOUR, "short", cpu=1, memory="4Gi")
    priced(stream.finished(2 * HOUR, "short"), 2 * HOUR, cpu=100)
    priced(stream, 3 * HOUR).finished(4 * HOUR, "long")
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        whole = await bill(history, "user")
        assert [(line.user, line.hours, line.cost) for line in whole.lines] == [
            ("ada", {"cpu": 8}, 2 * (10 + 10 + 100)),
            ("bo", {"cpu": 1, "memory": 4}, 10),
        ]
        assert whole.unpriced == {"rf": ["memory"]}
        for since, until, costs in (1.5, 2.5, [110, 5]), (3, 4, [None]), (0, 0.5, [10]):
            part = await bill(history, "user", since=since * 3_600_000, until=until * 3_600_000)
            assert [line.cost for line in part.lines] == costs


async def test_running_work_counts_to_the_end_of_the_period_and_never_past_now(embedded_bus):
    stream = priced(Stream(), 0, memory=0.5).queued(0, "w").admitted(0, "w", memory="2Gi")
    await publish(embedded_bus, stream.queued(HOUR, "other"))
    async with indexed(embedded_bus) as history:
        for until, cost in (None, 1), (2 * 3_600_000, 2), (NOW, 3):
            found = await bill(history, "flavor", until=until, now=3 * 3_600_000)
            assert ([(line.flavor, line.cost) for line in found.lines], found.running) == (
                [("rf", cost)],
                1,
            )
        with pytest.raises(BerthError, match="earlier than `until`"):
            await bill(history, "user", since=5, until=5)


async def test_queues_without_quotas_are_priced_by_the_flavor_fleet(embedded_bus):
    pool = Pool(twin=False)
    pool.apply({"a": {}}, flavors={"fleet": {"prices": {"cpu": 3}}}, placement="Pack")
    pool.node("n1", cpu=4)
    pool.submit("w", cpu=2)
    pool.tell("completed", "w", attempt=1, at=HOUR)
    await publish(embedded_bus, decisions_of(pool))
    async with indexed(embedded_bus) as history:
        (line,) = (await bill(history, "flavor")).lines
    assert (line.flavor, line.hours, line.cost) == ("fleet", {"cpu": 2}, 6)


async def test_todays_prices_count_when_every_config_has_expired(embedded_bus):
    stream = Stream().config(0).queued(0, "w").admitted(0, "w", cpu=1).finished(HOUR, "w")
    await publish(embedded_bus, stream[1:])
    async with indexed(embedded_bus) as history:
        found = await bill(history, "user", config=config(cpu=7))
    assert [line.cost for line in found.lines] == [7]
    assert "expired before" in found.notes[0]


async def test_invented_resources_crowd_out_neither_usual_nor_priced_ones(embedded_bus):
    stream = priced(Stream(), 0, licence=1)
    for n in range(4):
        stream.queued(0, f"w{n}").admitted(0, f"w{n}", **{f"r{n}-{i}": 1 for i in range(100)})
    stream.queued(0, "real").admitted(0, "real", cpu=1, licence=1).queued(HOUR, "last")
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        found = await bill(history, "user")
        series = history.usage("a", UsageQuery(), NOW).series
    assert (len(found.lines[0].hours), found.lines[0].cost) == (258, 1)
    assert "Only 256 resources" in found.notes[0]
    assert len(series) == 65
    assert "cpu" in [each.resource for each in series]


async def test_a_queues_use_is_the_mean_of_each_step(embedded_bus):
    stream = Stream().queued(0, "w").admitted(90, "w", cpu=4).finished(270, "w")
    stream.queued(270, "on").admitted(300, "on", flavor="spot", cpu=1)
    await publish(embedded_bus, stream)
    async with indexed(embedded_bus) as history:
        usage = history.usage("a", UsageQuery(since=0, points=4), 400_000)
        assert (usage.since, usage.step_millis) == (0, 120_000)
        assert [(each.flavor, each.values) for each in usage.series] == [
            ("rf", [1, 4, 1, 0]),
            ("spot", [0, 0, 0.5, 1]),
        ]
        day = history.usage("a", UsageQuery(), NOW)
        assert [each.values for each in day.series] == [[0] * 96, [1] * 96]
        assert history.usage("b", UsageQuery(), NOW).series == []
        with pytest.raises(BerthError, match="must be in the past"):
            history.usage("a", UsageQuery(since=NOW), NOW)
