import gzip
import json
import subprocess

CONFIG = {
    "type": "config.applied",
    "config": {"queues": {"q": {"quotas": [{"flavor": "f", "nominal": {"cpu": 1}}]}}},
}


def submit(name, **fields):
    return {"type": "workload.submitted", "id": name, "queue": "q", "requests": {"cpu": 1}} | fields


def lines(*events):
    return "".join((e if isinstance(e, str) else json.dumps(e)) + "\n" for e in events)


def story(output):
    """The decisions about workloads, but for `queued`."""
    return [
        f"{decision['time']} {decision['type'].removeprefix('workload.')} {decision['id']}"
        for decision in map(json.loads, output.splitlines())
        if "id" in decision and decision["type"] != "workload.queued"
    ]


def test_events_of_one_time_are_applied_together_unless_a_tick_parts_them(berth):
    low, high = submit("low", time=5), submit("high", priority=1)
    together = berth.run("decide", input=lines(CONFIG, low, {"type": "tick"}, high))
    assert story(together.stdout) == ["5 admitted high"]
    parted = berth.run("decide", input=lines(CONFIG, low, {"type": "tick", "decide": True}, high))
    assert story(parted.stdout) == ["5 admitted low"]


def test_a_timer_fires_at_its_own_time_after_the_events_of_that_time(berth):
    events = lines(
        CONFIG,
        submit("a", maxRuntimeSeconds=1),
        submit("b", maxRuntimeSeconds=1),
        {"type": "workload.completed", "id": "a", "attempt": 1, "time": 1000},
        {"type": "tick", "time": 9000},
    )
    assert story(berth.run("decide", "-", input=events).stdout) == [
        "0 admitted a",
        "1000 finished a",
        "1000 admitted b",
        "2000 evicted b",
    ]


def test_invalid_lines_are_named_and_the_rest_still_run(berth):
    events = lines(CONFIG, "", "{oops", {"type": "tick", "time": 7}, submit("late", time=6))
    data = events.encode() + b"\xff\n" + lines(submit("good")).encode()
    result = berth.run("decide", input=data, check=False)
    assert result.returncode == 1
    assert [line.split(":")[1] for line in result.stderr.splitlines()] == ["3", "5", "6"]
    assert "goes back from 7 to 6" in result.stderr
    assert story(result.stdout) == ["7 admitted good"]


def test_files_are_one_run_or_with_out_a_run_each(berth, tmp_path):
    (tmp_path / "a.jsonl").write_text(lines(CONFIG, submit("a")))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(lines(CONFIG, submit("b")).encode()))
    joined = berth.run("decide", "a.jsonl", "b.jsonl.gz", cwd=tmp_path)
    assert story(joined.stdout) == ["0 admitted a"]

    files = ("a.jsonl", "missing", "b.jsonl.gz")
    result = berth.run("decide", *files, "--out", "new/out", cwd=tmp_path, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("missing: cannot be read")
    for name in "ab":
        assert story((tmp_path / f"new/out/{name}.jsonl").read_text()) == [f"0 admitted {name}"]


def test_out_never_overwrites_an_input(berth, tmp_path):
    (tmp_path / "a.jsonl").write_text(lines(CONFIG))
    assert berth.run("decide", "a.jsonl", "--out", ".", cwd=tmp_path, check=False).returncode == 2
    assert (tmp_path / "a.jsonl").read_text() == lines(CONFIG)


def test_as_a_filter_it_answers_before_its_input_ends(berth):
    process = berth.start("decide", stdin=subprocess.PIPE)
    process.stdin.write(lines(CONFIG, submit("a"), {"type": "tick", "time": 1}).encode())
    process.stdin.flush()
    process.wait_for("workload.admitted")
    process.stdin.close()
    assert process.wait(60) == 0
