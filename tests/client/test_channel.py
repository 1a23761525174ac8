"""A command that asks for a channel to its runner."""

import sys

from berth.client.output.job_files import JobDirectory

GIVES_BACK = """
import json, signal, socket, time
signal.signal(signal.SIGTERM, lambda *_: print("SIGTERM") or exit())
channel = socket.socket(fileno=0).makefile("rw", 1)
start = json.loads(channel.readline())
print(start["type"], start["admission"]["id"], len(start["admission"]["payload"]["ballast"]))
print("x" * 200_000, "[" * 50_000, '{"type": "giveBack"}', sep="\\n", file=channel, flush=True)
print(json.loads(channel.readline())["type"])
time.sleep(0.3)
print("still unsignalled")
print('{"type": "terminate"}', file=channel, flush=True)
time.sleep(60)
"""


def with_channel(*command):
    return {"command": command, "runnerChannel": True, "ballast": "x" * 250_000}


async def test_it_can_give_its_attempt_back_and_chooses_when_sigterm_comes(desk, root):
    await desk.admit("own", 1, with_channel(sys.executable, "-c", GIVES_BACK))
    assert (await desk.ending("own", 1))["type"] == "workload.stopped"
    (pod,) = JobDirectory.of(root, "own").pods()
    assert pod.log.read_text() == "start own 250000\nstop\nstill unsignalled\nSIGTERM\n"


async def test_one_that_reads_nothing_stalls_nothing(desk, root):
    await desk.admit("deaf", 1, with_channel("sh", "-c", "seq 100000; exit 4"))
    assert (await desk.ending("deaf", 1))["exitCode"] == 4
