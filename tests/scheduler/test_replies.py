"""Each request with a `requestId` gets one answer, where only its sender's kind can read it."""

from functools import partial

from tests.scheduler.pool import config, queue, submitted


async def answers(pool, count, topic="replies"):
    found = await pool.wait_until(partial(pool.read, topic), lambda read: len(read) >= count)
    return [(each["requestId"], each["result"], each.get("reason")) for each in found]


async def test_a_request_is_answered_on_the_topic_of_whoever_sent_it(pool):
    pool.start()
    await pool.send(config(main=queue(4), theirs=queue(4, tenant="acme")))
    await pool.wait_for("accepted config")
    await pool.send(submitted("acme/a", queue="theirs", requestId="1"), topic="workloads.acme")
    assert await answers(pool, 1, "replies.acme") == [("1", "Applied", None)]

    await pool.send(
        submitted("b", requestId="2"),
        submitted("b", requestId="3"),
        submitted("b", 2, requestId="4"),
        submitted("unasked"),
        {"type": "workload.cancelled", "id": "acme/a", "requestId": "5"},
    )
    assert await answers(pool, 4) == [
        ("2", "Applied", None),
        ("3", "Repeated", None),
        ("4", "Refused", "IdInUse"),
        ("5", "Refused", "NotAllowed"),
    ]
    assert [record.key for record in await pool.records("replies")] == [b"2", b"3", b"4", b"5"]
