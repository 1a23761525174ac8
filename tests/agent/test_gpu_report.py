"""Linked and faulty GPUs, from the real pynvml over a scripted driver."""

import ctypes
import threading
from types import SimpleNamespace

import pynvml
import pytest
from prometheus_client import CollectorRegistry

from berth.agent.device_report import DeviceReporter
from berth.agent.host.gpus import NvidiaGpus, gpu_counts
from berth.agent.settings import AgentSettings
from berth.model.quantity import Resources
from berth.runtime.logs import Logger
from tests.support.processes import wait_until

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-3g.40gb"
LOST, NO_PERMISSION, RESET_REQUIRED, NOT_LOADED = -15, -4, -16, -9
HALVES = [[0, 1, 2, 3], [4, 5, 6, 7]]


def two_sockets(one, other):
    """Each has two PCIe switches, with two GPUs on each."""
    return 10 if one // 2 == other // 2 else 40 if one // 4 == other // 4 else 50


class Node:
    def __init__(self, visible=None, **settings):
        self.nvidia, self.visible, self.now = NvidiaGpus(), visible, 0
        self.settings = AgentSettings("n", **settings)
        context = SimpleNamespace(logger=Logger("agent"), registry=CollectorRegistry())
        self.reporter = DeviceReporter(self.settings, self.nvidia, visible or [], context)

    def report(self, named=()):
        found = Resources.parse(dict(gpu_counts(self.nvidia.usable, self.visible)))
        capacity = Resources({**found, **self.settings.capacity})
        return self.reporter.report(capacity, dict.fromkeys(named, ""), self.now)

    def look(self, named=()):
        self.nvidia(self.now)
        return self.report(named)


@pytest.fixture(autouse=True)
def _loaded(driver, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(driver.library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})


@pytest.mark.parametrize(
    ("pcie", "nvlink", "groups"),
    [
        (two_sockets, lambda a, b: True, None),
        (two_sockets, lambda a, b: a // 2 == b // 2, [[0, 1], [2, 3], [4, 5], [6, 7]]),
        (two_sockets, lambda a, b: a // 4 == b // 4 or a % 4 == b % 4, HALVES),
        (two_sockets, lambda a, b: {a, b} == {0, 2}, [[0, 2], [1, 3], [4, 5, 6, 7]]),
        (two_sockets, lambda a, b: False, HALVES),
        (
            lambda a, b: 10 if a % 2 == b % 2 else 30,
            lambda a, b: False,
            [[0, 2, 4, 6], [1, 3, 5, 7]],
        ),
        (lambda a, b: 30, lambda a, b: False, None),
        (lambda a, b: -3, lambda a, b: False, None),
    ],
    ids=[
        "nvswitch",
        "bridges",
        "mesh",
        "one bridge",
        "sockets",
        "switches",
        "flat",
        "unknown",
    ],
)
def test_groups_follow_the_wiring(driver, pcie, nvlink, groups):
    driver.wire(pcie, nvlink)
    assert Node().look().groups.get(GPU) == groups


def test_indexes_are_those_of_the_gpus_on_offer(driver):
    driver.wire(two_sockets)
    driver.say(1, action=1)
    driver.say(2, action=1)
    report = Node(["6", "GPU-1", "7", "0"]).look()
    assert (report.groups, report.faulty) == ({GPU: [[0, 2], [1, 3]]}, {GPU: [1]})
    assert Node(["0", "1", "2"]).look().groups == {GPU: [[0, 1], [2]]}
    fewer = Node(capacity=Resources.parse({GPU: 2})).look()
    assert (fewer.groups, fewer.faulty) == ({}, {GPU: [1]})
    assert Node(["1"], capacity=Resources.parse({GPU: 5000})).look().faulty == {GPU: [0]}


def test_cards_under_mig_or_denied_have_no_index_as_gpus(driver):
    driver.wire(two_sockets)
    driver.say(0, handle=NO_PERMISSION)
    driver.say(1, mig=1)
    driver.say(2, mig=1, action=1)
    driver.say(7, action=1)
    report = Node().look()
    assert report.groups == {GPU: [[0], [1, 2, 3, 4]]}
    assert report.faulty == {GPU: [4], MIG: [2, 3]}


def test_declared_groups_replace_those_found(driver):
    driver.wire(two_sockets)
    groups = {GPU: [[0, 7], [1, 6, 9]], "fpga": [[1, 2]], "absent": [[0, 1], [2]]}
    report = Node(device_groups=groups, capacity=Resources.parse({"fpga": 3})).look()
    assert report.groups == {GPU: [[0, 7], [1, 6], [2], [3], [4], [5]], "fpga": [[0], [1, 2]]}


def test_links_that_come_up_late_are_found(driver):
    driver.wire(two_sockets)
    node = Node()
    assert node.look().groups == {GPU: HALVES}
    driver.wire(two_sockets, lambda one, other: True)
    node.now += 300_000
    assert node.look().groups == {}


@pytest.mark.parametrize(
    ("answers", "fault"),
    [
        ({"handle": LOST}, "GPU is lost"),
        ({"ecc": RESET_REQUIRED}, "GPU requires restart"),
        ({"remap_failed": 1, "action": 0}, "could not be remapped"),
        ({"retiring": 1}, "until the driver is reloaded"),
        ({"action": 2}, "asks for a reboot"),
        ({"action": 99}, "recovery action 99"),
        ({"ecc": 1}, "uncorrected memory errors"),
        ({"ecc": 1, "remap_pending": 1, "action": 0}, None),
    ],
)
def test_a_broken_gpu_is_out_of_use_until_it_is_well(driver, caplog, answers, fault):
    driver.wire(two_sockets)
    node = Node()
    assert node.look().faulty == {}
    driver.say(3, **answers)
    for _ in range(2):
        assert node.look() == ({GPU: HALVES}, {GPU: [3]} if fault else {}, None)
        # Or it could not be reset.
        assert (driver.folder / "open").exists() == (fault is None)
    assert [fault in record.fields["reason"] for record in caplog.records] == [True] * bool(fault)
    assert Node(ignore_gpu_faults=True).look().faulty == {}
    driver.say(3, **dict.fromkeys(answers, 0))
    assert node.look().faulty == {}


def test_the_others_keep_their_indexes_when_a_gpu_vanishes(driver):
    driver.wire(two_sockets)
    node = Node()
    node.look()
    driver.say(0, listed=0xFF - 0b100)
    assert node.look() == ({GPU: HALVES}, {GPU: [2]}, None)
    assert [gpu.uuid for gpu in node.nvidia.usable] == [f"GPU-{index}" for index in range(8)]
    assert [gpu.card for gpu in node.nvidia.usable] == [0, 1, 7, 2, 3, 4, 5, 6]
    driver.say(0, init=NOT_LOADED)
    assert node.look().faulty == {GPU: list(range(8))}
    driver.say(0, init=0, listed=0xFF)
    assert node.look().faulty == {}


def test_a_gpu_that_was_lost_from_the_start_joins_its_group_later(driver):
    driver.wire(two_sockets)
    driver.say(1, handle=LOST)
    node = Node()
    assert node.look() == ({GPU: [[0, 2, 3], [1], [4, 5, 6, 7]]}, {GPU: [1]}, None)
    driver.say(1, handle=0)
    assert node.look() == ({GPU: HALVES}, {}, None)


def test_a_gpu_that_hangs_for_a_minute_is_faulty(driver):
    node = Node()
    node.look()
    driver.say(5, hangs=1)
    (probe := threading.Thread(target=node.nvidia, args=[0], daemon=True)).start()
    wait_until((driver.folder / "hung").exists)
    node.now = 59_000
    assert node.report().faulty == {}
    node.now = 60_000
    assert node.report().faulty == {GPU: [5]}
    driver.say(5, hangs=0)
    probe.join()
    assert node.report().faulty == {}


@pytest.mark.parametrize(
    ("visible", "name", "faulty"),
    [
        (None, "3", {GPU: [2]}),
        (None, "GPU-3", {GPU: [2]}),
        (None, "GPU-1", {MIG: [0, 1]}),
        (None, "MIG-111", {MIG: [1]}),
        (None, "fpga=1", {"fpga": [1]}),
        (["6", "3"], "3", {GPU: [1]}),
        (["6", "3"], "0", {}),
        (None, "8", None),
        (None, "GPU-", None),
        (None, "fpga=2", None),
        (None, "fpga=²", None),
    ],
)
def test_the_health_check_names_devices_as_the_machine_does(driver, visible, name, faulty):
    driver.say(1, mig=1)
    report = Node(visible, capacity=Resources.parse({"fpga": 2})).look([name])
    assert report.faulty == (faulty or {})
    assert ("no such device" in (report.fault or "")) == (faulty is None)
