"""A frozen sample of each small stored format. Never edit one: a new format gets a new sample.

The state and journal, the checkpoint, the history index, the ledger and the embedded log have
theirs beside their own tests.
"""

import json
from pathlib import Path

import msgspec

from berth.bridge.decisions import read_position
from berth.client.execution.backend import Exit
from berth.client.output.job_files import JobDirectory
from berth.client.tokens import TokenStore
from berth.executors.kubernetes import record
from berth.executors.kubernetes.objects import Job
from berth.executors.nomad.jobs import Names
from berth.executors.nomad.records import verdict_in
from berth.mqtt.lists import Parts, decode_head
from tests.client.support import Desk


def sample(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


async def test_a_token_still_names_its_user(embedded_bus):
    token, stored = sample("token-1").values()
    async with embedded_bus.open() as log:
        await log.publish({"tokens": [(stored["id"].encode(), json.dumps(stored).encode())]})
        await (tokens := TokenStore(log)).refresh()
    found = tokens.check(token)
    assert (found.user, found.groups, found.note) == ("ada", ("lab",), "laptop")
    assert tokens.check(token[:-1]) is None


def test_a_pods_files_still_give_its_end_and_its_output(tmp_path):
    for name, text in sample("runner-files-1").items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (pod,) = JobDirectory.of(tmp_path, "chatty").pods()
    status = pod.status()
    assert (status.seq, status.exit_code, status.reason) == (6, 137, "OutOfMemory")
    assert (status.outputs, status.channel) == (["/data/out.txt"], "open")
    assert (status.cpu_seconds, status.peak_memory_bytes) == (0.001, 15_953_920)
    output = b"".join(data for _, data in pod.read_log(0))
    assert output == b"1\n2\n\n[berth: 8 bytes of output were not kept]\n7\n8\n9\n"


async def test_a_slurm_job_that_was_waiting_still_runs(embedded_bus, tmp_path):
    payload = sample("slurm-payload-1")
    payload["slurm"]["chdir"] = str(tmp_path)
    async with Desk.open(embedded_bus) as desk, desk.runner(tmp_path / "runner"):
        await desk.admit("100020", payload=payload)
        assert (await desk.ending("100020"))["exitCode"] == 0
    lines = (tmp_path / "out-100020").read_text().splitlines()
    assert sorted(lines) == ["0: 100020 hello world", "1: 100020 hello world"]


def test_a_kubernetes_job_that_was_resumed_is_still_restored():
    pod = {
        "nodeSelector": {"gpu": "a100", "own": "yes"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "schedulingGates": [{"name": "berth/placement"}],
    }
    annotations = {"berth/attempt": json.dumps(sample("kubernetes-attempt-1"))}
    spec = {"parallelism": 2, "template": {"spec": pod}}
    job = msgspec.convert({"metadata": {"annotations": annotations}, "spec": spec}, Job)
    run = record.run_of(job)
    assert (run.attempt, run.admission_seq, run.succeeded, run.pinned) == (2, 41, 1, True)
    undone = {"nodeSelector": {"gpu": None}, "tolerations": None, "schedulingGates": None}
    assert record.restored(job)["spec"] == {"template": {"spec": undone}, "parallelism": 4}


def test_a_nomad_variable_still_gives_its_attempt_and_its_end():
    path, items = sample("nomad-variable-1").values()
    attempt = Names.of("berth", "default").attempt_in(path.removeprefix("berth/"), items)
    assert (attempt.id, attempt.number, attempt.admission.seq) == ("lab/train 1", 2, 41)
    assert verdict_in(items) == Exit("Failed", 137, "it ran out of memory", "OutOfMemory")


def test_what_a_bridge_left_on_the_broker_is_still_read():
    retained = {topic: text.encode() for topic, text in sample("mqtt-retained-1").items()}
    position = read_position(retained.pop("berth/bridge/position"))
    assert (position.offset, position.session) == (12, "berth-bridge:berth")
    assert position.topic_ids == {"decisions": "abc"}
    index, parts = decode_head(retained.pop("berth/nodes/n1/admissions")), Parts()
    for topic, part in retained.items():
        parts.add(topic.rpartition("/")[2], part)
    assert [each.id for each in parts.join(index).admissions] == ["w1", "w2", "w3"]
