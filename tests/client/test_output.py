"""What becomes of all that a command writes."""

import random
import re

import pytest

from berth.client.output.job_files import JobDirectory
from berth.client.output.pod_files import LogWriter, PodFiles
from tests.client.support import output_of, shell
from tests.support.processes import eventually

REOPENS = "echo one; echo two > /dev/stderr; echo three > /dev/stdout; echo four >&2"


async def test_reopening_a_stream_erases_nothing(desk, root, tmp_path):
    await desk.admit("log", payload=shell(REOPENS))
    await desk.admit("file", payload=shell(REOPENS, output=str(tmp_path / "out")))
    await desk.ending("log")
    await desk.ending("file")
    assert output_of(root, "log") == (tmp_path / "out").read_text() == "one\ntwo\nthree\nfour\n"


async def test_a_process_substitution_may_finish_writing(desk, root):
    script = "exec > >(sleep 1.5; sort -r); seq 3; sleep 600 &"
    await desk.admit("a", payload={"command": ["bash", "-c", script]})
    assert (await desk.ending("a"))["exitCode"] == 0
    assert output_of(root, "a") == "3\n2\n1\n"


async def test_a_flood_keeps_its_start_and_its_end_and_the_job_goes_on(desk, tmp_path):
    async with desk.runner(tmp_path, max_output_bytes=40_000):
        await desk.admit("a", payload=shell("seq 500000"))
        assert (await desk.ending("a"))["exitCode"] == 0
    assert sum(log.stat().st_size for log in tmp_path.glob("jobs/*/attempt-1/*.log*")) <= 40_000
    kept = output_of(tmp_path, "a")
    assert kept.startswith("1\n2\n") and kept.endswith("499999\n500000\n")
    assert "bytes of output were not kept" in kept


@pytest.mark.parametrize("seed", range(10))
def test_a_reader_gets_each_byte_once_or_is_told_how_many_it_missed(tmp_path, seed):
    chance = random.Random(seed)
    pod = PodFiles(1, 0, tmp_path / "rank-0.log")
    writer, written, offset = LogWriter(pod.log, 400, None), b"", 0
    for last in [False] * 60 + [True]:
        data = bytes(chance.choices(b"abcdefgh", k=chance.choice([0, 1, 30, 100, 450])))
        writer.write(data)
        written += data
        if last or chance.random() < 0.3:
            for end, piece in pod.read_log(offset):
                if missed := re.search(rb"berth: ([\d,]+) bytes", piece):
                    assert int(missed[1].replace(b",", b"")) == end - offset
                else:
                    assert piece == written[offset:end]
                offset = end
    writer.close()
    assert offset == len(written)


async def test_files_are_named_with_slurms_patterns(desk, root, tmp_path):
    names = {"output": "logs/%x-%A_%3a-%t-%N-%u-%%.out", "error": "%j.err"}
    env = {"BERTH_ARRAY_INDEX": "7"}
    payload = shell("echo out $RANK; echo err $RANK >&2", chdir=str(tmp_path), env=env, **names)
    await desk.admit("t/a-7", payload=payload, nodes={"n1": 2}, user="ann")
    await desk.ending("t/a-7")
    for rank in (0, 1):
        assert (tmp_path / f"logs/t_a-7-t_a_007-{rank}-n1-ann-%.out").read_text() == f"out {rank}\n"
    assert sorted((tmp_path / "t_a-7.err").read_text().splitlines()) == ["err 0", "err 1"]


async def test_a_first_attempt_empties_its_file_and_a_later_one_appends(desk, root, tmp_path):
    (tmp_path / "out").write_text("of another job\n")
    payload = shell("echo $BERTH_ATTEMPT", output=str(tmp_path / "out"))
    for attempt in (1, 2):
        await desk.admit("a", attempt, payload)
        await desk.ending("a", attempt)
    assert (tmp_path / "out").read_text() == "1\n2\n"


async def test_a_file_gets_what_a_job_says_while_it_is_stopped(desk, root, tmp_path):
    script = "trap 'sleep 0.2; echo saved; exit' TERM; echo began; touch up; sleep 600 & wait"
    await desk.admit("a", payload=shell(script, output=str(tmp_path / "out")))
    await eventually((JobDirectory.of(root, "a").work / "up").exists)
    await desk.evict("a")
    await desk.ending("a")
    assert (tmp_path / "out").read_text() == "began\nsaved\n"


async def test_a_file_that_cannot_be_written_fails_the_job_and_not_the_node(desk, root, tmp_path):
    await desk.admit("a", payload=shell("touch ran", output=str(tmp_path)))
    ending = await desk.ending("a")
    assert (ending["exitCode"], ending.get("reason")) == (126, None)
    assert f"cannot write to '{tmp_path}': Is a directory" in ending["message"]
    assert not (JobDirectory.of(root, "a").work / "ran").exists()


def test_submit_and_the_client_follow_a_job_to_its_end(pool, tmp_path):
    pool.start("up", "--run")
    script = 'echo "$MINE"; until [ -e go ]; do sleep 0.05; done; echo last >&2; exit 3'
    options = ("--follow", "--export", "ALL", "--chdir", ".", "-o", "%j.out", "--id", "a")
    follower = pool.start("submit", *options, "sh", "-c", script, cwd=tmp_path, env={"MINE": "1st"})
    follower.wait_for("1st")
    (tmp_path / "go").touch()
    assert follower.wait(60) == 3 and "1st\nlast\n" in follower.output()
    assert (tmp_path / "a.out").read_text() == pool.run("logs", "a").stdout == "1st\nlast\n"

    with pool.client() as client:
        command = ["sh", "-c", "echo $BERTH_ARRAY_INDEX $SEED"]
        ids = client.submit_array([4, 5], command=command, env={"SEED": "x"})
        outputs = [b"".join(each.data for each in client.logs(id, follow=True)) for id in ids]
    assert outputs == [b"4 x\n", b"5 x\n"]
    assert pool.run("logs", ids.array).stdout == "4 x\n5 x\n"


def test_submit_follows_a_job_whose_files_are_elsewhere(pool, tmp_path):
    pool.start("up", "--run", "--work-dir", tmp_path / "out of sight")
    assert pool.run("submit", "--follow", "echo", "hello").stdout == "hello\n"
    refused = pool.run("submit", "--follow", "--queue", "missing", "true", check=False)
    assert "rejected" in refused.stderr and refused.stdout == ""
