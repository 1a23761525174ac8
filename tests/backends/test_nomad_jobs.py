"""What needs no Nomad: what is refused, and what a Nomad with one plain client cannot show."""

import msgspec
import pytest

from berth import Admission, Attempt, BerthError, WorkFailed
from berth.client.values import PodSet
from berth.executors.nomad.endpoint import Endpoint
from berth.executors.nomad.jobs import job_of
from berth.executors.nomad.progress import Allocation, Progress

GRANT = {"cpu": 1, "memory": 1 << 30, "nvidia.com/gpu": 2}


def made(payload, requests=GRANT, **pods):
    pod_sets = [PodSet("main", 2, requests, {}, {}, [], **pods)]
    attempt = Attempt(Admission("a", 1, "main", "default", "a", 0, 7, 8, False, pod_sets, payload))
    return msgspec.to_builtins(job_of(attempt, "ours", "exec", 1000))


def payload(job=None, group=None, **task):
    tasks = [{"Name": "t", "Driver": "exec", **task}]
    return {
        "nomad": {"TaskGroups": [{"Name": "g", "Tasks": tasks, **(group or {})}], **(job or {})}
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (payload(group={"Count": 3}), "has a count of 3, but 2 was granted"),
        (payload(group={"count": 3}), "has `count`"),
        (payload(group={"Scaling": {"Max": 9}}), "has `Scaling`"),
        (payload(group={"EphemeralDisk": {"SizeMB": 301}}), "needs 301 MiB of disk"),
        (payload(group={"Services": [{"connect": {"SidecarService": {}}}]}), "a Connect service"),
        (payload(Resources={"CPU": 1001}), "needs 1,001 MHz"),
        (payload(Resources={"Cores": 2}), "needs 2,000 MHz"),
        (payload(Resources={"MemoryMB": 64, "MemoryMaxMB": 1025}), "needs 1,025 MiB"),
        (payload(Resources={"MemoryMaxMB": -1}), r"Resources.MemoryMaxMB` is not valid"),
        (payload(Resources={"memorymb": 9999}), "has `memorymb`"),
        (payload(Resources={"Devices": [{"Name": "nvidia/gpu", "Count": 3}]}), "2 of nvidia/gpu"),
        (payload(Resources={"Devices": [{"Name": "gpu"}]}), "the device 'gpu'"),
        (payload({"id": "victim"}), "has `id`"),
        (payload({"Type": "system"}), r"`payload.nomad.Type` is not valid"),
        (payload({"Periodic": {"Spec": "@daily"}}), "has `Periodic`"),
        (payload({"TaskGroups": payload()["nomad"]["TaskGroups"] * 2}), "one pod set for each"),
        ({"command": ["echo", "${" + "$" * 400_000]}, "over 2 MiB"),
        ({"nomad": "job {}"}, "nomad job run -output"),
        ({"command": ["true"], "output": "out"}, "leave out `output`"),
    ],
)
def test_a_job_that_would_get_around_its_grant_is_refused(given, message):
    with pytest.raises(WorkFailed, match=message):
        made(given)


def test_pods_that_need_a_node_each_get_distinct_hosts():
    (group,) = made(payload(), one_per_node=True)["TaskGroups"]
    assert group["Constraints"] == [{"Operand": "distinct_hosts", "RTarget": "true"}]


def test_a_job_cannot_choose_its_identity():
    job = made(payload({"ID": "victim", "Namespace": "other", "Meta": {"berth_seq": "1"}}))
    assert (job["ID"], job["Meta"]["berth_seq"]) == ("ours", "7") and "Namespace" not in job


def test_gpus_become_devices():
    def devices(given):
        (task,) = made(given)["TaskGroups"][0]["Tasks"]
        return [(device["Name"], device["Count"]) for device in task["Resources"]["Devices"]]

    assert devices({"command": ["true"]}) == [("nvidia/gpu", 2)]
    model = {"Devices": [{"Name": "nvidia/gpu/H100", "Count": 2}]}
    assert devices(payload(Resources=model)) == [("nvidia/gpu/H100", 2)]
    with pytest.raises(WorkFailed, match="ask for whole GPUs"):
        made(payload(), {"nvidia.com/gpu": 0.5})


def test_a_kill_for_memory_is_told_from_a_failure():
    event = {"Type": "Terminated", "ExitCode": 137, "Details": {"oom_killed": "true"}}
    fields = {"ID": "1", "Name": "ours.g[0]", "DesiredStatus": "run", "ClientStatus": "failed"}
    fields |= {"CreateIndex": 1, "ModifyIndex": 2}
    fields["TaskStates"] = {"t": {"Failed": True, "Events": [event]}}
    end = Progress(None, [msgspec.convert(fields, Allocation)]).verdict()
    assert (end.outcome, end.exit_code, end.reason) == ("Failed", 137, "OutOfMemory")


@pytest.mark.parametrize(
    "wrong",
    [
        {"NOMAD_ADDR": "user:secret@nomad:4646"},
        {"NOMAD_ADDR": "http://user:secret@nomad:port"},
        {"NOMAD_NAMESPACE": "*"},
        {"NOMAD_TOKEN": "secret\nmore"},
        {"NOMAD_ADDR": "https://nomad", "NOMAD_CACERT": "/no/such/file"},
        {"NOMAD_ADDR": "https://nomad", "NOMAD_CLIENT_CERT": __file__},
    ],
)
def test_a_wrong_variable_is_named_and_no_secret_is_shown(wrong):
    with pytest.raises(BerthError, match=list(wrong)[-1]) as raised:
        Endpoint.of(wrong)
    assert "secret" not in str(raised.value)
    endpoint = Endpoint.of({"NOMAD_ADDR": "http://user:secret@nomad", "NOMAD_TOKEN": "secret"})
    assert "secret" not in repr(endpoint)
