"""Arrays: one submission, many ordinary workloads."""

import json

import pytest

from berth.wire.codec import encode
from berth.wire.events import InvalidEvent, decode_event
from tests.engine.harness import Pool, queue, submission
from tests.engine.test_dependencies import after, job


def array(id, indexes, fields=None, **limits):
    return submission(id, cpu=1, array={"indexes": indexes, **limits}, **(fields or {}))


def admitted(decided):
    return [each.split()[1].partition("#")[0] for each in decided if each.startswith("admitted")]


@pytest.fixture
def pool(pool):
    pool.apply({"a": queue(cpu=4, within="LowerPriority")}, evictionGraceSeconds=0)
    return pool


def test_each_task_is_a_workload_with_its_index(pool):
    assert pool.send(array("s", "7,0-4:2,2"), job("next")) == [
        "array.queued s",
        *(f"queued s-{n}" for n in (7, 0, 2, 4)),
        "queued next",
        *(f"admitted s-{n}#1" for n in (7, 0, 2, 4)),
    ]
    admission = pool.last("admitted", "s-7")
    assert (admission["index"], admission["array"], admission["name"]) == (7, "s", "s-7")
    for n in 7, 0, 2:
        pool.tell("completed", f"s-{n}")
    assert pool.tell("completed", "s-4") == [
        "finished s-4#1 Succeeded",
        "array.finished s Succeeded",
    ]


def test_max_running_counts_the_tasks_that_hold_resources(pool):
    pool.apply({"a": queue(cpu=4)}, evictionGraceSeconds=30)
    assert admitted(pool.send(array("s", "0-9", maxRunning=2), job("other"))) == [
        "s-0",
        "s-1",
        "other",
    ]
    assert pool.why("s-5")["summary"] == "s-5 is waiting: s has its maxRunning of 2 running."
    status = pool.status("a")
    assert (status["pending"], status["blocked"], status["unmetDemand"]) == (
        8,
        {"ArrayLimit": 8},
        {},
    )
    assert pool.tell("cancelled", "s-0") == ["evicted s-0#1 Cancelled"]
    assert admitted(pool.tell("stopped", "s-0", at=7)) == ["s-2"]
    assert pool.last("admitted", "s-2")["eligibleTime"] == 7000


def test_tasks_that_wait_for_room_count_as_separate_workloads_would(pool):
    twin = Pool()
    twin.apply({"a": queue(cpu=4, within="LowerPriority")}, evictionGraceSeconds=0)
    pool.send(array("s", "0-9"), job("last"))
    twin.send(*(job(f"s-{n}") for n in range(10)), job("last"))
    for each in pool, twin:
        each.tell("reprioritized", "s-8", priority=1, at=5)
        each.tell("cancelled", "s-5")
        each.tell("completed", "s-0", at=400)
    assert pool.status("a") == twin.status("a")
    for id in "s-3", "s-4", "s-7", "s-9", "last":
        for field in "position", "lineLength", "state", "waitingSince":
            assert pool.why(id).get(field) == twin.why(id).get(field), (id, field)

    def listing(each):
        return [(w.id, w.state, w.position, w.since) for w in each.engine.view.workloads()]

    assert sorted(listing(pool)) == sorted(listing(twin))


def test_past_max_failures_the_rest_are_cancelled(pool):
    pool.send(array("s", "0-5", maxFailures=1, maxRunning=3))
    assert admitted(pool.tell("completed", "s-0", outcome="Failed")) == ["s-3"]
    pool.tell("completed", "s-1")
    decided = pool.tell("completed", "s-2", outcome="Failed")
    assert admitted(decided) == []
    assert decided[-2:] == [
        "finished s-5 TooManyFailures Cancelled",
        "array.finished s TooManyFailures Failed",
    ]
    assert "finished s-3#1 TooManyFailures Cancelled" in decided
    assert pool.decisions[-1]["unsuccessful"] == "0,2-5"
    assert "1 succeeded, 2 failed, 3 cancelled" in pool.why("s")["summary"]


def test_a_victim_that_is_the_last_straw_of_the_preemptors_own_array(pool):
    pool.send(array("s", "0-5", {"maxRequeues": 0}, maxFailures=0))
    decided = pool.tell("reprioritized", "s-5", priority=1)
    assert admitted(decided) == []
    assert decided[-1] == "array.finished s TooManyFailures Failed"


def test_its_id_stands_for_all_of_it(pool):
    pool.send(job("first"), array("s", "0-5", {"after": after("first")}), job("next", "s"))
    pool.send(job("cleanup", "s", when="NotSucceeded"), job("one", "s-1"))
    assert pool.why("next")["rootCause"] == "first"
    assert admitted(pool.tell("completed", "first")) == ["s-0", "s-1", "s-2", "s-3"]
    assert pool.why("s")["summary"].startswith("s has 6 tasks: 4 running, 2 waiting. s-4 is wait")
    pool.tell("completed", "s-1")
    assert "finished next DependencyFailed Cancelled by s" in pool.tell("cancelled", "s-5")
    decided = pool.tell("cancelled", "s")
    assert "array.finished s Cancelled" in decided
    assert admitted(decided) == ["cleanup", "one"]


def test_why_of_an_array_whose_tasks_all_have_their_room_but_must_wait_for_it(pool):
    pool.apply({"a": queue(cpu=1, within="LowerPriority")})
    pool.send(job("low"))
    pool.send(array("s", "0", {"priority": 1}))
    assert pool.why("s")["reason"] == "AwaitingVictims"


def test_a_new_priority_goes_to_every_task(pool):
    pool.send(*(job(f"low{n}") for n in range(4)), array("s", "0-5"))
    assert admitted(pool.tell("reprioritized", "s", priority=1)) == ["s-0", "s-1", "s-2", "s-3"]
    assert pool.why("s-5")["priority"] == 1


@pytest.mark.parametrize("child_first", [False, True])
def test_same_index_pairs_the_tasks(pool, child_first):
    both = [array("p", "0-2"), array("c", "2,1,0", {"after": after("p", sameIndex=True)})]
    assert admitted(pool.send(*both[:: -1 if child_first else 1])) == ["p-0", "p-1", "p-2"]
    assert admitted(pool.tell("completed", "p-1")) == ["c-1"]
    assert pool.why("c")["rootCause"] == "p-2"
    assert pool.tell("completed", "p-0", outcome="Failed")[1:] == [
        "finished c-0 DependencyFailed Cancelled by p-0"
    ]
    assert admitted(pool.tell("completed", "p-2")) == ["c-2"]


def paired(id, indexes, *parents, **fields):
    after = [{"id": parent, "sameIndex": True} for parent in parents]
    return submission(id, "b", cpu=1, array={"indexes": indexes}, after=after, **fields)


@pytest.fixture
def two_queues(pool):
    """`b` has no room until it is applied again."""

    def apply(room, **settings):
        stop = {"stopPolicy": "None" if room else "Hold"}
        pool.apply({"a": queue(cpu=100), "b": queue(cpu=100, more=stop)}, **settings)

    apply(False)
    return apply


def stored_workloads(pool):
    return {each.id for part in pool.engine.snapshot() for each in part.progress}


@pytest.mark.parametrize("order", [range(12), range(11, -1, -1), [5, 9, 2, 7, 0, 11]])
def test_paired_tasks_wait_as_no_workloads_and_each_keeps_its_time(pool, two_queues, order):
    pool.send(array("p", "0-11"), paired("c", "0-11", "p"))
    ended = {f"c-{index}": 1000 * second for second, index in enumerate(order, 1)}
    for second, index in enumerate(order, 1):
        pool.tell("completed", f"p-{index}", at=second)
    assert {id for id in stored_workloads(pool) if id.startswith("c")} == {"c", "c-0"}
    assert pool.status("b")["pending"] == 12
    assert pool.status("b").get("ineligible", 0) == 12 - len(order)
    assert {id: pool.why(id)["waitingSince"] for id in ended} == ended

    two_queues(True)
    started = [each for each in pool.decisions if each["type"] == "workload.admitted"][12:]
    assert [each["index"] for each in started] == sorted(order)
    assert {each["id"]: each["eligibleTime"] for each in started} == ended


def test_a_task_awaits_each_of_its_counterparts(pool, two_queues):
    two_queues(True)
    pool.send(array("p", "0-1"), array("q", "0-1"), paired("c", "0-1", "p", "q"))
    assert pool.why("c-1")["waitsFor"] == ["p-1", "q-1"]
    assert admitted(pool.tell("completed", "q-1")) == []
    assert pool.why("c-1")["summary"].startswith("c-1 is waiting: it needs p-1 to succeed.")
    pool.tell("reprioritized", "c-1", priority=3)
    assert admitted(pool.tell("completed", "p-1")) == ["c-1"]


@pytest.mark.parametrize("outcome", ["Succeeded", "Failed"])
def test_a_forgotten_counterpart_is_met_only_if_its_whole_array_succeeded(
    pool, two_queues, outcome
):
    two_queues(True, idRetentionSeconds=10)
    pool.send(array("p", "0-1"))
    pool.tell("completed", "p-0", outcome=outcome)
    pool.tell("completed", "p-1", at=8)
    decided = pool.send(paired("c", "0-1", "p"), at=12)
    assert admitted(decided) == ["c-0", "c-1"][outcome == "Failed" :]
    assert ("finished c-0 UnknownDependency Cancelled by p-0" in decided) == (outcome == "Failed")


def test_same_index_needs_arrays_with_the_same_indexes(pool):
    pairs = {"after": after("p", sameIndex=True)}
    assert pool.submit("plain", cpu=1, **pairs) == ["rejected plain InvalidDependency"]
    pool.send(array("early", "0-2", pairs))
    assert "array.finished early DependencyFailed Cancelled by p" in pool.send(array("p", "0-1"))
    assert pool.send(array("late", "1-2", pairs)) == ["rejected late InvalidDependency"]


def test_cycles_through_tasks(pool):
    assert pool.send(array("s", "0-1", {"after": after("s-1")})) == ["rejected s DependencyCycle"]
    pool.send(job("x", "s-1"), array("c", "0-1", {"after": after("s", sameIndex=True)}))
    for parent in "x", "c", "c-0":
        assert pool.send(array("s", "0-1", {"after": after(parent)})) == [
            "rejected s DependencyCycle"
        ]


def test_no_id_collides_with_a_tasks(pool):
    pool.send(job("s-3"))
    assert pool.send(array("s", "0-9")) == ["rejected s IdInUse"]
    sweep = array("s", "4-99")
    assert [pool.ask(sweep) for _ in range(2)] == ["Applied", "Repeated"]
    for taken in (
        job("s-4", user="bo"),
        job("s-99", user="bo"),
        array("s-50", "0-1"),
        array("s", "4-98"),
    ):
        assert pool.ask(taken) == "Refused IdInUse"
    assert [pool.ask(job(id)) for id in ("s-100", "s-050")] == ["Applied", "Applied"]


def test_a_task_is_what_its_own_submission_would_be(pool):
    def payload(index):
        return {"note": '"BERTH_ARRAY_INDEX":""', "env": {"BERTH_ARRAY_INDEX": str(index)}}

    pool.send(array("s", "0-9", {"payload": payload("")}))
    assert pool.last("admitted", "s-3")["payload"] == payload(3)
    pool.tell("completed", "s-0")
    assert {pool.ask(job(f"s-{n}", payload=payload(n))) for n in range(10)} == {"Repeated"}


def test_its_tasks_count_towards_max_pending(pool):
    pool.apply({"a": queue(cpu=0, more={"maxPending": 10})})
    assert pool.send(array("s", "0-10")) == ["rejected s QueueFull"]
    pool.send(array("s", "0-9"))
    assert pool.send(job("one")) == ["rejected one QueueFull"]


def test_a_finished_array_is_remembered_in_a_size_that_follows_its_tasks(pool):
    pool.send(array("s", ",".join(["7"] * 10_000)))
    pool.tell("completed", "s-7")
    assert sum(len(encode(part)) for part in pool.engine.snapshot()) < 2000
    assert admitted(pool.send(array("c", "7", {"after": after("s", sameIndex=True)}))) == ["c-7"]


def test_a_vast_array_holds_up_nobody_and_is_stored_once():
    pool = Pool(twin=False)
    pool.apply({"a": queue(cpu=1), "b": queue(cpu=1)})
    decided = pool.send(array("s", "0-9999", {"payload": "x" * 9999}), submission("w", "b", cpu=1))
    assert decided.index("admitted w#1") < 1500 < len(decided)
    assert sum(len(encode(part)) for part in pool.engine.snapshot()) < 12_000


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"array": {"indexes": "0-100000"}}, "over the limit of 100,000"),
        ({"array": {"indexes": "0-9%2"}}, "is not a range"),
        ({"array": {"indexes": "9-0"}}, "is empty"),
        ({"array": {"indexes": "0-9"}, "id": "x" * 252}, "253 characters"),
        ({"after": after(*map(str, range(1001)))}, "after"),
    ],
)
def test_what_is_past_a_limit_is_invalid(fields, words):
    with pytest.raises(InvalidEvent, match=words):
        decode_event(json.dumps(job("s") | fields).encode())
