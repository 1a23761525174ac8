"""Who gains and who loses, with the real engine deciding both runs."""

import json
import random
from copy import deepcopy

import pytest

from berth.cli.rendering.comparison_tables import print_comparison
from berth.engine import Engine
from berth.importers.traces.formats import read_source
from berth.sim.virtual import simulate
from berth.sim.what_if import Recording
from berth.summary.compare import compare
from berth.summary.report import Report
from berth.wire.config import parse_config
from berth.wire.events import decode_event
from tests.sim.samples import config_of, job, queue_of, random_trace, teams

# With one cpu, each waits for all before it. The later half is longer, and more urgent.
LINE = [job(f"j{n}", n, 100 if n < 5 else 300, priority=n // 5) for n in range(10)]
PLAIN = config_of(a=queue_of(1))


@pytest.fixture
def compared(write):
    def compared(events, *configs):
        text = events if isinstance(events, str) else "\n".join(map(json.dumps, events))
        source = read_source(write("source", text))
        return compare(
            {
                f"run{n}": simulate(source, parse_config(c), None, title="", is_compared=True).run
                for n, c in enumerate(configs)
            }
        )

    return compared


def by_queue(comparison):
    return {line.name: line.runs[1] for line in comparison.queues}


@pytest.mark.parametrize(
    ("changed", "field", "count", "reason"),
    [
        (queue_of(1, maxPending=3), "rejected", 6, "6 newly rejected (QueueFull)"),
        (queue_of(1, maxPriority=0), "rejected", 5, "5 newly rejected (NotAllowed)"),
        (queue_of(1, maxRuntimeSeconds=150), "killed", 5, "5 newly killed at a run time limit"),
        (queue_of(1, stopPolicy="Hold"), "never_admitted", 10, "10 newly kept from starting"),
        (None, "rejected", 10, "10 newly rejected (UnknownQueue)"),
    ],
)
def test_work_that_leaves_the_waits_is_a_loss_and_its_return_a_gain(
    compared, capsys, changed, field, count, reason
):
    other = config_of(**{"a" if changed else "elsewhere": changed or queue_of(1)})
    comparison = compared(LINE, PLAIN, other)
    for line in comparison.pool, comparison.queues[0], *comparison.classes:
        before, after = line.runs
        assert (after.mean_wait_ms or 0) < before.mean_wait_ms
        assert (after.verdict, after.reasons[0], after.worse_off) == ("loses", reason, count)
        assert (after.submitted, getattr(before, field), getattr(after, field)) == (10, 0, count)
    print_comparison(comparison)
    printed = capsys.readouterr().out
    assert "who gains: nobody\n  who loses: class default, queue a\n" in printed
    assert f"queue a: {reason}" in printed
    assert field.replace("_", " ").upper() in printed

    back = by_queue(compared(LINE, other, PLAIN))["a"]
    assert (back.verdict, back.reasons[0]) == ("gains", reason.replace("newly", "no longer"))


def test_each_user_has_their_own_waits_hours_and_verdict(compared, capsys):
    jobs = [job(f"s{n}", 0, 3600, user="sweeper") for n in range(2)]
    jobs += [job("urgent", 600, 1800, user="\x1b[2Jann", priority=1), job("nobody", 20_000, 60)]
    jobs.append(job("refused", 30_000, 60, user="bo", priority=9))
    new = queue_of(1, preemption={"withinQueue": "LowerPriority"}, maxPriority=5)
    comparison = compared(jobs, PLAIN, config_of(a=new))
    assert {
        line.name: [(m.mean_wait_ms, m.used_seconds // 1000, m.verdict) for m in line.runs]
        for line in comparison.users
    } == {
        "sweeper": [(2_700_000, 7200, None), (4_200_000, 7800, "loses")],
        "\x1b[2Jann": [(3_000_000, 1800, None), (0, 1800, "gains")],
        "bo": [(0, 60, None), (None, 0, "loses")],
        "": [(0, 60, None), (0, 60, "same")],
    }
    print_comparison(comparison)
    printed = capsys.readouterr().out
    assert "users who gain: \\x1b[2Jann\n  users who lose: bo, sweeper\n" in printed
    assert "(not given)" in printed
    assert compared(LINE, PLAIN, PLAIN).users == []


def test_past_2000_users_the_least_busy_share_a_line(compared):
    jobs = [job(f"j{n}", n, 1, user=f"u{n:04}") for n in range(2003)]
    users = compared([*jobs, job("again", 3000, 1, user="u2002")], PLAIN, PLAIN).users
    lines = {line.name: line.runs[1] for line in users}
    assert len(lines) == 2001 and lines["u2002"].submitted == 2
    assert (lines["other"].submitted, lines["other"].used_seconds) == (3, 3000)


def test_a_limit_that_kills_the_same_work_sooner_is_a_loss(compared):
    old, new = (config_of(a=queue_of(1, maxRuntimeSeconds=limit)) for limit in (90, 10))
    after = by_queue(compared(LINE, old, new))["a"]
    assert (after.verdict, after.reasons[0]) == ("loses", "10 killed sooner")


def test_to_be_let_in_only_to_be_killed_is_no_gain(compared):
    new = config_of(a=queue_of(1, maxRuntimeSeconds=1))
    assert by_queue(compared(LINE, config_of(b=queue_of(1)), new))["a"].verdict == "mixed"


def test_killing_one_to_make_room_for_many_is_mixed(compared, capsys):
    jobs = [job("long", 0, 1000), *(job(f"j{n}", 20 * n, 5) for n in range(1, 6))]
    old = config_of(a=queue_of(1, maxPending=1))
    print_comparison(compared(jobs, old, config_of(a=queue_of(1, maxRuntimeSeconds=10))))
    printed = capsys.readouterr().out
    assert "who gains: nobody\n  who loses: nobody\n  who does both: class default" in printed
    assert "1 newly killed at a run time limit; 4 no longer rejected (QueueFull)" in printed


def test_work_that_is_evicted_for_good_is_a_loss(compared):
    jobs = [job("low", 0, 1000, maxRequeues=0), job("high", 1, 10, priority=1)]
    preempting = config_of(a=queue_of(1, preemption={"withinQueue": "LowerPriority"}))
    after = by_queue(compared(jobs, PLAIN, preempting))["a"]
    assert (after.verdict, after.evicted, after.mean_wait_ms) == ("loses", 1, 0)


def test_a_team_whose_dependency_is_killed_loses_too(compared):
    jobs = [job("parent", 0, 100), job("child", 0, 500, "b", after=[{"id": "parent"}])]
    jobs.append(job("later", 150, 5, "b"))
    old = config_of(a=queue_of(1), b=queue_of(1))
    new = config_of(a=queue_of(1, maxRuntimeSeconds=50), b=queue_of(1))
    b = by_queue(compared(jobs, old, new))["b"]
    assert (b.verdict, b.cancelled, b.mean_wait_ms) == ("loses", 1, 0)


@pytest.mark.parametrize("cancel_at", [50, 150])
def test_work_that_its_cancel_now_overtakes_is_a_loss(compared, cancel_at):
    cancel = {"type": "workload.cancelled", "time": cancel_at * 1000, "id": "second"}
    jobs = [job("first", 0, 140), job("second", 0, 40, "b"), cancel]
    apart = config_of(a=queue_of(1), b=queue_of(1))
    b = by_queue(compared(jobs, apart, config_of(a=queue_of(1, aliases=["b"]))))["b"]
    assert (b.verdict, b.cancelled, b.worse_off) == ("loses", 1, 1)


def test_a_rejected_array_counts_as_its_tasks(compared):
    jobs = [job("sweep", 0, 10, array={"indexes": "0-49"})]
    after = by_queue(compared(jobs, PLAIN, config_of(a=queue_of(1, maxPending=9))))["a"]
    assert (after.verdict, after.submitted, after.rejected) == ("loses", 50, 50)


@pytest.mark.parametrize(
    ("more", "verdict"),
    [({}, "same"), ({"tenant": "t"}, "same"), ({"maxPending": 3}, "loses")],
)
@pytest.mark.parametrize("alias", ["a", "default/a"])
def test_a_renamed_queue_is_followed(compared, alias, more, verdict):
    renamed = config_of(new=queue_of(1, aliases=[alias], **more))
    [(name, after)] = by_queue(compared(LINE, PLAIN, renamed)).items()
    assert (name, after.verdict, after.moved_to, after.submitted) == ("a", verdict, ["new"], 10)
    assert after.utilization == 1


def test_teams_that_are_merged_keep_their_own_verdicts(compared):
    jobs = [*LINE, job("lone", 20, 10, "b")]
    apart = config_of(a=queue_of(1), b=queue_of(1))
    merged = by_queue(compared(jobs, apart, config_of(a=queue_of(2, aliases=["b"]))))
    assert {name: (each.submitted, each.verdict) for name, each in merged.items()} == {
        "a": (10, "gains"),
        "b": (1, "loses"),
    }


@pytest.mark.parametrize("seed", range(40))
def test_a_config_that_only_turns_away_or_kills_more_never_gains(compared, seed):
    rng = random.Random(seed)
    old = teams(rng.choice((4, 8)), strategy=rng.choice(("BestEffortFIFO", "StrictFIFO")))
    old["queues"] = {name: deepcopy(queue) for name, queue in old["queues"].items()}
    # A line that is limited already may trade one rejection for others.
    if seed % 2:
        old["queues"]["a"] |= {"maxPending": 30, "defaultRuntimeSeconds": 20}
    new = deepcopy(old)
    new["queues"]["a"] |= rng.choice(
        [
            {"maxPending": rng.randint(1, 8)},
            {"maxPriority": rng.randint(0, 1)},
            {"defaultRuntimeSeconds": rng.choice((3, 8))},
            {"defaultRuntimeSeconds": 10, "maxRuntimeSeconds": 10},
        ]
    )
    if rng.random() < 0.3:
        new["queues"]["renamed"] = new["queues"].pop("a") | {"aliases": ["a"]}

    comparison = compared(random_trace(seed, 80), old, new, old)
    [(before, after, again)] = [line.runs for line in comparison.queues if line.name == "a"]
    losses = [(each.rejected, each.killed, each.mean_wait_ms) for each in (before, after)]
    assert after.verdict in (("same",) if losses[0] == losses[1] else ("loses", "mixed"))
    assert before.submitted == after.submitted == again.submitted
    assert (again.verdict, again.reasons) == ("same", [])
    for each in comparison.pool.runs:
        ended = each.succeeded + each.failed + each.killed + each.evicted + each.cancelled
        assert each.rejected + ended + each.unfinished == each.submitted == 80


@pytest.mark.parametrize("seed", range(4))
def test_a_comparison_has_the_figures_of_each_runs_own_report(write, seed):
    source, config = read_source(write("t.csv", random_trace(seed))), parse_config(teams(4))
    run = simulate(source, config, None, title="", is_compared=True).run
    for line in compare({"only": run}).queues:
        [measures], own = line.runs, run.summary.queues[line.name]
        assert (measures.count, measures.never_admitted, measures.unfinished) == (
            own.count,
            own.never_admitted,
            own.unfinished,
        )
        waits = own.time_to_admission_ms
        assert (measures.mean_wait_ms, measures.p95_wait_ms) == (waits.mean, waits.p95)
        assert measures.mean_bounded_slowdown == own.mean_bounded_slowdown
        assert measures.evictions == own.total_evictions > 0
        assert measures.wasted_seconds == own.wasted_seconds["cpu"]


def replayed(old, events, new, before=()):
    """A live pool's record of `events` under `old`, whose journal begins after `before`."""

    def decoded(*events):
        return [decode_event(json.dumps(event).encode()) for event in events]

    engine = Engine(())
    engine.step(decoded({"type": "config.applied", "config": old}, *before), 0)
    recording, decisions = Recording(None, "", list(engine.snapshot())), []
    for event in events:
        recording.add(decoded(event), event["time"], decisions)
        decisions = engine.step(decoded(event), event["time"])
    recording.close(decisions)
    report = Report(None, title="", is_compared=True)
    tried = recording.try_config(parse_config(new), report, lambda _: None).run
    runs = {"recorded": recording.report.finish(), "new": tried}
    return by_queue(compare(runs, recording.cut_off))


def completed(time, id):
    return {"type": "workload.completed", "time": time * 1000, "id": id, "attempt": 1}


def test_what_only_starts_after_the_records_end_is_no_gain():
    events = [job("a1", 1, 100), job("a2", 1, 100), job("b1", 1, 120, "b"), job("b2", 1, 5, "b")]
    events += [completed(101, "a1"), completed(101, "a2")]
    old, new = (config_of(a=queue_of(cpu), b=queue_of(1)) for cpu in (2, 1))
    queues = replayed(old, events, new)
    assert (queues["b"].succeeded, queues["b"].verdict, queues["a"].verdict) == (2, "same", "loses")


@pytest.mark.parametrize(("limit", "verdict"), [(50, "loses"), (150, "same")])
def test_a_kill_counts_if_the_record_shows_the_work_running_for_longer(limit, verdict):
    events = [job("a1", 1, 100), job("a2", 1, 100), job("b1", 1, 900, "b")]
    events += [completed(101, "a1"), completed(101, "a2")]
    old = config_of(a=queue_of(2), b=queue_of(1))
    b = replayed(old, events, config_of(a=queue_of(1), b=queue_of(1, maxRuntimeSeconds=limit)))["b"]
    assert (b.killed, b.verdict) == (1, verdict)


def test_work_from_before_the_journal_counts_though_no_recorded_decision_names_it():
    drained = config_of(a=queue_of(1, stopPolicy="HoldAndDrain"))
    a = replayed(PLAIN, [{"type": "tick", "time": 60_000}], drained, [job("old", 0, 999)])["a"]
    assert (a.verdict, a.reasons) == ("loses", ["1 newly evicted and not restarted"])


def test_a_second_try_after_a_rejection_is_the_same_work_and_waits_from_the_first():
    events = [job("runs", 1, 100), job("waits", 2, 10), job("again", 3, 10)]
    events += [completed(101, "runs"), job("again", 105, 10)]
    events += [completed(111, "waits"), completed(121, "again")]
    a = replayed(config_of(a=queue_of(1, maxPending=1)), events, PLAIN)["a"]
    assert (a.submitted, a.verdict) == (3, "same")
