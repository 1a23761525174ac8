"""Every input that has a `requestId` gets one answer."""

import pytest

from tests.engine.harness import queue, stats, submission


def cancel(id, **fields):
    return {"type": "workload.cancelled", "id": id, **fields}


def priority(id, value, **fields):
    return {"type": "workload.reprioritized", "id": id, "priority": value, **fields}


def report(kind, id, attempt=1, **fields):
    return {"type": f"workload.{kind}", "id": id, "attempt": attempt, **fields}


def test_an_answer_names_the_request_and_where_its_decisions_begin(pool):
    pool.apply({"a": queue(cpu=1)})
    assert pool.ask(submission("job", cpu=1), at=5) == "Applied"
    assert pool.answer == {
        "type": "request.answered",
        "v": 1,
        "requestId": "r",
        "result": "Applied",
        "id": "job",
        "message": "job is queued",
        "time": 5000,
        "afterSeq": 1,
    }
    pool.submit("silent", cpu=1)
    assert pool.answers == []


@pytest.mark.parametrize("has_finished", [False, True])
def test_a_remembered_id_is_a_repeat_only_with_the_same_content(pool, has_finished):
    defaults = {"a": queue(cpu=9, memory=9, more={"defaultRequests": {"memory": 1}})}
    pool.apply(defaults)
    pods = {"nodeSelector": {"x": "1", "y": "2"}}
    first = submission("train", cpu=1, pods=pods, user="ada", payload={"command": ["true"]})
    pool.send(first)
    if has_finished:
        pool.tell("completed", "train")
    pool.apply({"a": queue(cpu=9, memory=9)})
    decided = len(pool.decisions)

    respelt = {"requests": {"cpu": "1000m"}, "nodeSelector": {"y": "2", "x": "1"}, "count": 1}
    assert pool.ask(first, at=9) == "Repeated"
    assert pool.ask(first | {"podSets": [respelt], "maxRetries": 0}) == "Repeated"
    for other in {"user": "bo"}, {"payload": {"command": ["false"]}}, {"queue": "b"}:
        assert pool.ask(first | other) == "Refused IdInUse"
    assert len(pool.decisions) == decided


def test_a_rejection_is_a_refusal_with_its_reason(pool):
    pool.apply({"a": queue(cpu=1, more={"maxPriority": 5, "maxPending": 1})})
    assert pool.ask(submission("w", "b", cpu=1)) == "Refused UnknownQueue"
    assert pool.ask(submission("w", cpu=1, priorityClass="x")) == "Refused UnknownPriorityClass"
    assert pool.ask(submission("w", cpu=1, priority=6)) == "Refused NotAllowed"
    pool.submit("runs", cpu=1)
    pool.submit("waits", cpu=1)
    assert pool.ask(submission("w", cpu=1)) == "Refused QueueFull"


def test_work_that_could_never_start_is_taken_with_a_warning(pool):
    pool.apply({"a": queue(cpu=8)}, placement="Pack")
    pool.node("n", cpu=4)
    pool.submit("fills", cpu=4)
    assert pool.ask(submission("later", cpu=4)) == "Applied"
    for id, words, asked in [
        ("quota", "more than its queue could ever have", {"cpu": 9}),
        ("kind", "no quota for a resource", {"gpu": 1}),
        ("node", "even if they were empty", {"cpu": 5}),
    ]:
        assert pool.ask(submission(id, **asked)) == "Applied NeverFits"
        assert words in pool.answer["message"]


def test_cancels_and_changes_of_priority(pool):
    pool.apply({"a": queue(cpu=1, more={"maxPriority": 5})})
    pool.submit("job", cpu=1)
    assert [pool.ask(priority("job", n)) for n in (5, 5, 6)] == [
        *("Applied", "Repeated", "Refused NotAllowed")
    ]
    assert [pool.ask(cancel("job")) for _ in range(2)] == ["Applied", "Repeated"]
    pool.tell("stopped", "job")
    assert pool.ask(cancel("job")) == "Repeated"
    assert pool.ask(priority("job", 1)) == "Refused AlreadyFinished"
    assert pool.ask(priority("nobody", 1)) == "Refused UnknownId"
    assert pool.ask(cancel("nobody")) == "Applied UnknownId"
    pool.submit("done", cpu=1)
    pool.tell("completed", "done")
    assert pool.ask(cancel("done")) == "Repeated AlreadyFinished"


def test_a_tenant_is_answered_apart_and_learns_nothing_of_other_ids(pool):
    pool.apply({"a": queue(cpu=9, more={"tenant": "t"}), "b": queue(cpu=9)})
    assert pool.ask(submission("t/job", cpu=1, tenant="t")) == "Applied"
    assert pool.asker == "t"
    assert pool.ask(cancel("t/job")) == "Refused NotAllowed"
    assert pool.asker is None
    assert "belongs to tenant t" in pool.answer["message"]

    pool.send(submission("live", "b", cpu=1), submission("ended", "b", cpu=1))
    pool.tell("completed", "ended")
    messages = set()
    for id in "live", "ended", "unknown":
        for event in cancel(id), priority(id, 1), submission(id, cpu=1):
            assert pool.ask(event | {"tenant": "t"}) == "Refused NotAllowed"
            messages.add(pool.answer["message"])
    assert len(messages) == 1


def test_reports(pool):
    pool.apply({"a": queue(cpu=1)})
    pool.submit("job", cpu=1)
    assert [pool.ask(report("started", "job")) for _ in range(2)] == ["Applied", "Repeated"]
    assert pool.ask(report("started", "job", 2)) == "Refused StaleAttempt"
    assert [pool.ask(report("completed", "job")) for _ in range(2)] == ["Applied", "Repeated"]
    assert pool.ask(report("started", "job")) == "Refused StaleAttempt"
    assert pool.ask(report("stopped", "nobody")) == "Refused UnknownId"


def test_configs_and_what_waited_for_the_first(pool):
    pool.send(submission("early", "b", cpu=1, requestId="first"))
    assert pool.answers == []
    config = {"type": "config.applied", "config": {"queues": {"a": {}}}}
    pool.send(config | {"requestId": "second"})
    assert [(a.request_id, a.result) for _, a in pool.answers] == [
        ("first", "Refused"),
        ("second", "Applied"),
    ]
    assert pool.ask(config | {"ifRevision": 0}) == "Refused RevisionChanged"
    assert pool.ask(config | {"config": {"queues": 1}}) == "Refused Invalid"


def test_a_cordon_of_an_unknown_node_makes_no_ghost_but_holds_if_it_comes(pool):
    pool.apply({"a": {}}, placement="Pack")
    assert pool.ask(stats("real", cpu=1)) == "Applied"
    cordon = {"type": "node.cordoned", "node": "typo"}
    assert pool.ask(cordon) == "Applied UnknownNode"
    pool.submit("job", cpu=2)
    (finding,) = pool.why("job")["nodeFindings"]
    assert (finding["total"], [each["reason"] for each in finding["excluded"]]) == (1, ["TooSmall"])
    assert [node.node for node in pool.engine.view.nodes()] == ["real"]
    assert sum(pool.engine.view.pool().nodes.values()) == 1
    assert pool.engine.view.absent_cordons() == ["typo"]

    assert pool.node("typo", cpu=2) == []
    assert pool.ask(cordon | {"cordoned": False}) == "Applied"
    assert pool.last("admitted", "job")
    assert pool.ask(cordon | {"cordoned": False}) == "Repeated"
    assert pool.ask({"type": "node.removed", "node": "other"}) == "Repeated UnknownNode"
