"""`scripts/chaos`: real faults in real processes under load, and then an audit of the pool."""

import asyncio
import json
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

import click

from berth.log import Bus
from berth.log.base import LogUnavailable
from berth.model.errors import BerthError
from tests.faults import checks
from tests.faults.traffic import NODE_TIMEOUT, Traffic
from tests.support.kafka import KAFKAS_OWN_TIMEOUTS, Broker, Cluster
from tests.support.processes import Berth, eventually

# By how often each comes in a round. A round is shuffled, so that even a short run has a mix.
PROCESS_FAULTS = {
    "kill leader": 2,
    "suspend leader": 2,
    "kill standby": 2,
    "suspend standby": 2,
    "kill recorder": 2,
    "suspend recorder": 2,
}
BROKER_FAULTS = {"kill broker": 1, "suspend broker": 1, "refuse batches": 1}
# Each of these brokers is the leader of a topic's partition.
LEADER_OF = {
    "partition leader": "chaos.decisions",
    "transaction coordinator": "__transaction_state",
    "group coordinator": "__consumer_offsets",
}
CLUSTER_FAULTS = {
    **{f"{how} {whom}": 1 for whom in (*LEADER_OF, "controller") for how in ("kill", "suspend")},
    "move leaders": 3,
    "roll cluster": 1,
    "refuse batches": 1,
}
PATIENCE_SECONDS = 180
_USUAL_FAULT_SECONDS = 7


async def until(condition, what, seconds=PATIENCE_SECONDS):
    return await eventually(condition, seconds, what)


def last_led(process):
    """When a scheduler last said that it leads, or None if it has since lost leadership."""
    since = None
    for line in process.output().splitlines():
        with suppress(ValueError):
            entry = json.loads(line)
            if entry["message"].startswith(("leading", "lost leadership", "waiting for")):
                since = entry["time"] if entry["message"] == "leading" else None
    return since


def first_cause(error):
    return first_cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


class Chaos:
    def __init__(self, berth, bus, kafka, seed, workloads):
        self.berth, self.bus, self.kafka = berth, bus, kafka
        self.random = Random(seed)
        self.traffic = Traffic(bus, Random(seed), workloads)
        self.services = [self.start(name) for name in ("scheduler", "scheduler", "recorder")]
        # By kind of fault: each one's stall, and how many new terms it led to.
        self.stalls, self.terms = defaultdict(list), Counter()
        self.fault = None

    def start(self, name):
        process = self.berth.start(name, "--log-format", "json", bus=self.bus)
        process.service = name
        return process

    def restart(self, process):
        self.services[self.services.index(process)] = self.start(process.service)

    def leader(self):
        for process in self.services:
            # No retry mends a refused batch, so a leader stops with a message.
            if self.fault == "refuse batches" and process.poll() == 1:
                assert "too large" in process.output(), process.output()
                self.restart(process)
            else:
                assert process.poll() is None, f"a {process.service} stopped:\n{process.output()}"
        since = {process: last_led(process) for process in self.services[:2]}
        return max(filter(since.get, since), key=since.get, default=None)

    def plan(self, count, kinds):
        of_kafka = {Broker: BROKER_FAULTS, Cluster: CLUSTER_FAULTS}.get(type(self.kafka), {})
        weights = PROCESS_FAULTS | of_kafka
        each_round = kinds or list(Counter(weights).elements())
        faults = []
        while len(faults) < count:
            faults += self.random.sample(each_round, len(each_round))
        return faults[:count]

    async def run(self, faults):
        traffic, began = self.traffic, time.monotonic()
        async with asyncio.TaskGroup() as group:
            load = group.create_task(traffic.run())
            for number, fault in enumerate(faults, 1):
                traffic.seconds_left = _USUAL_FAULT_SECONDS * (len(faults) - number + 3)
                await self.until_deciding()
                await asyncio.sleep(self.random.uniform(0.1, 0.8))
                ended, seconds = len(traffic.downstream.ended), time.monotonic() - began
                print(
                    f"{seconds:6.0f} s  {ended:>9,} ended  {number:>4}. {fault}", end="", flush=True
                )
                await self.measure(fault)
            traffic.seconds_left = 0
            await self.drain()
            await self.audit()
            load.cancel()

    async def measure(self, fault):
        self.fault, terms = fault, self.count_terms()
        self.traffic.take_stall()
        await self.inject(fault)
        await self.until_deciding()
        stall, terms = self.traffic.take_stall(), self.count_terms() - terms
        if self.all_ended():  # With nothing to decide, a stall would go unseen.
            print(": not measured, since the work ran out", flush=True)
            return
        self.stalls[fault].append(stall)
        self.terms[fault] += terms
        print(f": stalled {stall:.1f} s{', new term' if terms else ''}", flush=True)

    def count_terms(self):
        return sum(process.output().count('"message":"leading"') for process in self.berth.started)

    async def until_steady(self):
        """A decision that was on its way when the fault came does not show that it is over."""
        for _ in range(2):
            await asyncio.sleep(0.5)
            await self.until_deciding()

    async def until_deciding(self):
        traffic, before = self.traffic, self.traffic.decisions
        await until(self.leader, "a leader")
        await until(
            lambda: self.leader() and (traffic.decisions > before or self.all_ended()), "a decision"
        )

    def all_ended(self):
        return len(self.traffic.downstream.ended) >= self.traffic.workloads

    async def inject(self, fault):
        action, whom = fault.split(maxsplit=1)
        if action == "refuse":
            await self.refuse_batches()
        elif action == "move":
            await asyncio.to_thread(self.kafka.move_leaders)
            await self.until_steady()
        elif action == "roll":
            await asyncio.to_thread(self.kafka.roll)
        elif fault in PROCESS_FAULTS:
            await self.strike_service(action, whom)
        elif isinstance(self.kafka, Cluster):
            await self.strike_one_of_three(action, whom)
        elif action == "kill":
            self.kafka.kill()
            await asyncio.to_thread(self.kafka.start)
        else:
            self.kafka.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(1.3 * NODE_TIMEOUT * self.random.uniform(0.3, 1))
            self.kafka.process.send_signal(signal.SIGCONT)

    async def strike_one_of_three(self, action, whom):
        """The broker comes back only once the pool decides without it."""
        cluster = self.kafka
        if whom in LEADER_OF:
            broker = await asyncio.to_thread(cluster.leader_of, LEADER_OF[whom])
        elif whom == "controller":
            broker = await until(cluster.controller, "a controller")
        else:
            broker = self.random.choice(list(cluster.brokers.values()))
        if whom != "controller" and broker is cluster.controller():
            print(" (the controller too)", end="")
        if action == "kill":
            broker.kill()
        else:
            broker.process.send_signal(signal.SIGSTOP)
        await self.until_steady()
        await asyncio.to_thread(cluster.restore)

    async def strike_service(self, action, whom):
        leader = await until(self.leader, "a leader")
        standby = next(process for process in self.services if process is not leader)
        targets = {"leader": leader, "standby": standby, "recorder": self.services[2]}
        process = targets[whom]
        process.send_signal(signal.SIGKILL if action == "kill" else signal.SIGSTOP)
        if action == "kill":
            process.wait()
            self.restart(process)
        if whom == "leader":
            await until(lambda: self.leader() not in (None, leader), "a takeover")
            await self.until_deciding()
        elif action == "suspend":
            await asyncio.sleep(3 * self.random.uniform(0.3, 1))
        process.send_signal(signal.SIGCONT)

    async def refuse_batches(self):
        """For a moment the broker refuses one topic's batches, and would commit the others."""
        await asyncio.to_thread(self.limit_batches, 100)
        await asyncio.sleep(2)
        await asyncio.to_thread(self.limit_batches, 64 << 20)
        await self.until_steady()

    def limit_batches(self, size):
        from confluent_kafka import admin

        entry = admin.ConfigEntry(
            "max.message.bytes", str(size), incremental_operation=admin.AlterConfigOpType.SET
        )
        topic = admin.ConfigResource(
            "topic", f"{self.bus.pool}.decisions", incremental_configs=[entry]
        )
        client = admin.AdminClient({"bootstrap.servers": self.kafka.address, "log_level": 3})
        client.incremental_alter_configs([topic])[topic].result(60)

    async def drain(self):
        """Wait for the work to end. If it stalls, the audit says what is wrong."""
        while not self.all_ended():
            before = self.traffic.decisions
            try:
                await until(lambda n=before: self.traffic.decisions > n, "a decision", 60)
            except AssertionError:
                return

    async def read(self, topic):
        while True:
            with suppress(LogUnavailable):
                async with self.bus.open() as log:
                    return [record async for batch in log.read(topic) for record in batch]
            await asyncio.sleep(0.5)

    async def audit(self):
        """The slow parts run on threads, so that the nodes' heartbeats go on."""
        replay = self.berth.start("replay", bus=self.bus)
        submitted = self.traffic.acknowledged
        decisions = [record.value for record in await self.read("decisions")]
        auditor = await asyncio.to_thread(checks.check_decisions, decisions, submitted)
        assert len(submitted) == self.traffic.workloads
        print(f"ok  {len(submitted):,} acknowledged submissions each ended exactly once")
        evictions = auditor.counts["workload.evicted"]
        print(f"ok  {len(decisions):,} decisions with a gapless seq, and no quota exceeded")
        print(f"ok  {evictions:,} evictions, none for a lost node")

        held = {record.key: record.value for record in await self.read("admissions")}
        assert not any(held.values()), "the admissions topic still lists work that has ended"

        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            latest = {record.key: record.value for record in await self.read("summaries")}
            summaries = list(filter(None, latest.values()))
            problem = await asyncio.to_thread(checks.summary_problem, decisions, summaries)
            if not problem:
                break
            assert time.monotonic() < deadline, problem
            await asyncio.sleep(1)
        print("ok  the recorder's summaries equal a recomputation")

        await until(lambda: replay.poll() is not None, "berth replay", 3600)
        assert replay.returncode == 0, f"berth replay failed: {replay.output()}"
        print(f"ok  berth replay: {replay.output().strip()}")
        self.leader()
        for process in self.berth.started:
            assert "Traceback" not in process.output(), f"{process.log} has a traceback"

    def print_stalls(self):
        print("\nThe longest time with no decision, in seconds, and the scheduler's new terms:\n")
        print(
            "| fault | times | median | longest | new terms |\n| --- | ---: | ---: | ---: | ---: |"
        )
        for fault in PROCESS_FAULTS | BROKER_FAULTS | CLUSTER_FAULTS:
            if stalls := self.stalls[fault]:
                figures = f"{statistics.median(stalls):.1f} | {max(stalls):.1f}"
                print(f"| {fault} | {len(stalls)} | {figures} | {self.terms[fault]} |")


@click.command(context_settings={"show_default": True})
@click.option("--faults", default=100, type=click.IntRange(0), help="How many faults to inject.")
@click.option("--workloads", default=100_000, type=click.IntRange(1), help="How many to submit.")
@click.option("--seed", default=1, help="It picks the faults and the load, but not their timing.")
@click.option("--bus", default="kafka", type=click.Choice(["kafka", "embedded"]))
@click.option("--brokers", default="3", type=click.Choice(["1", "3"]))
@click.option(
    "--kafka-timeouts",
    is_flag=True,
    help="Give the brokers Kafka's default timeouts, which `scripts/kafka` shortens.",
)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(list(PROCESS_FAULTS | BROKER_FAULTS | CLUSTER_FAULTS)),
    help="Inject only this kind of fault. Repeatable.",
)
def main(faults, workloads, seed, bus, brokers, kafka_timeouts, only):
    """Kill and suspend schedulers, a recorder and brokers of its own under load, then audit."""
    if bus == "embedded" and set(only) - PROCESS_FAULTS.keys():
        raise click.UsageError("The embedded log has no broker.")
    if brokers == "1" and (others := set(only) - PROCESS_FAULTS.keys() - BROKER_FAULTS.keys()):
        raise click.UsageError(f"'{min(others)}' needs --brokers 3.")
    directory, began = Path(tempfile.mkdtemp(prefix="berth-chaos-")), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        kafka, address = None, str(directory / "log.db")
        if bus == "kafka":
            kind = Broker if brokers == "1" else Cluster
            properties = KAFKAS_OWN_TIMEOUTS if kafka_timeouts else {}
            kafka = stack.enter_context(kind(directory / "kafka", properties))
            address = f"kafka://{kafka.address}"
        berth = Berth(directory)
        stack.callback(berth.stop_all)
        chaos = Chaos(berth, Bus(address, "chaos"), kafka, seed, workloads)
        try:
            asyncio.run(chaos.run(chaos.plan(faults, list(only))))
        except* (AssertionError, BerthError) as failure:
            print(f"\nFAILED: {first_cause(failure)}\nThe logs and data are in {directory}")
            directory = None
    if directory is None:
        sys.exit(1)
    shutil.rmtree(directory)
    chaos.print_stalls()
    print(f"\nSurvived {faults} faults in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
