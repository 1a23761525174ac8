"""`berth init`: create a pool's topics, or print what an administrator should run."""

import asyncio
import shlex
from collections.abc import Iterable
from itertools import groupby

import click

from berth.cli.options.common import bus_options, json_option
from berth.cli.rendering.terminal import note, print_json, say
from berth.log import KAFKA_SCHEME, Bus
from berth.log.base import Log
from berth.log.layout import TOPICS, check_pool, is_tenant, name_warnings, settings_of
from berth.log.roles import Acl, least_acls
from berth.log.topic_configs import REPLICAS, kafka_configs, managed_configs
from berth.model.topics import TENANT_PREFIX, of_tenant, replies_topic, tenant_of


@click.command()
@click.option(
    "--tenant",
    "tenants",
    multiple=True,
    metavar="NAME",
    help="Include this tenant's two topics. Repeatable.",
)
@click.option(
    "--print",
    "only_print",
    is_flag=True,
    help="Change nothing, and print the topics and each role's ACLs as a script for Kafka's tools.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 32767),
    help=f"With --print: the replication factor. Default: {REPLICAS}.",
)
@click.option(
    "--managed",
    is_flag=True,
    help="With --print: for a service that caps messages at 8 MiB and sets segments itself.",
)
@json_option
@bus_options
def init(
    bus: Bus,
    tenants: tuple[str, ...],
    only_print: bool,
    replicas: int | None,
    managed: bool,
    as_json: bool,
) -> None:
    """Create the pool's missing topics, and warn of settings that would lose data.

    It is safe to run again. Services create the topics too, where they are allowed to.
    """
    if (replicas or managed) and not only_print:
        option = "--replicas" if replicas else "--managed"
        raise click.UsageError(f"{option} goes with --print. Without it, the cluster decides.")
    check_pool(bus.pool)
    tenants = tuple(dict.fromkeys(tenants))
    topics = [*TOPICS, *(topic for tenant in tenants for topic in of_tenant(tenant))]
    replicas = replicas or REPLICAS
    configs_of = managed_configs if managed else kafka_configs
    configs = {topic: configs_of(topic, replicas) for topic in topics}
    if not only_print:
        asyncio.run(_create(bus, topics, as_json))
        return
    for warning in name_warnings(bus.pool, is_new=False):
        note(f"Warning: {warning}")
    if as_json:
        print_json(_topic_record(bus.pool, topic, replicas, configs[topic]) for topic in topics)
        print_json(least_acls(bus.pool, tenants))
    else:
        _print_script(bus, configs, replicas, least_acls(bus.pool, tenants))


async def _create(bus: Bus, topics: list[str], as_json: bool) -> None:
    async with bus.open() as log:
        topics = list(dict.fromkeys([*topics, *await _replies_of_known_tenants(log)]))
        warnings = await log.ensure_topics(topics)
        # A service skips the topics that it may not see. Here, that would be a false success.
        partitions = {topic: len(await log.spans(topic)) for topic in topics}
    if as_json:
        print_json(
            {"type": "topic", "name": f"{bus.pool}.{topic}", "partitions": count}
            for topic, count in partitions.items()
        )
        print_json({"type": "warning", "message": warning} for warning in warnings)
        return
    for warning in warnings:
        note(f"Warning: {warning}")
    say(f"The pool {bus.pool} has its {len(topics)} topics on {bus.address}.")


async def _replies_of_known_tenants(log: Log) -> list[str]:
    """Berth 0.1 gave a tenant no topic for replies."""
    async with log.follow([TENANT_PREFIX]) as reader:
        tenants = {tenant_of(topic) or "" for topic, _ in await reader.ends()}
    return [replies_topic(tenant) for tenant in sorted(filter(is_tenant, tenants))]


def _topic_record(
    pool: str, topic: str, replicas: int, configs: dict[str, str]
) -> dict[str, object]:
    return {
        "type": "topic",
        "name": f"{pool}.{topic}",
        "partitions": settings_of(topic).partitions,
        "replicationFactor": replicas,
        "configs": configs,
    }


def _print_script(
    bus: Bus, topics: dict[str, dict[str, str]], replicas: int, acls: Iterable[Acl]
) -> None:
    is_kafka = bus.address.startswith(KAFKA_SCHEME)
    servers = bus.address.replace(KAFKA_SCHEME, "") if is_kafka else "localhost:9092"
    connection = ["--bootstrap-server", servers]
    if bus.kafka_config:
        connection += ["--command-config", str(bus.kafka_config)]
    say("#!/bin/sh")
    say(f"# The topics and the least ACLs of the pool {bus.pool}. Rename the principals to suit.")
    say("set -e")
    say(f'topics() {{ kafka-topics.sh {shlex.join(connection)} --create --if-not-exists "$@"; }}')
    say(f'allow() {{ kafka-acls.sh {shlex.join(connection)} --add --allow-principal "$@"; }}')
    say()
    for topic, configs in topics.items():
        shape = f"--partitions {settings_of(topic).partitions} --replication-factor {replicas}"
        say(f"topics --topic {bus.pool}.{topic} {shape} \\")
        say("  " + " ".join(f"--config {name}={value}" for name, value in configs.items()))
    for role, of_role in groupby(acls, lambda acl: acl.role):
        say()
        say(f"# {role}")
        resources: dict[tuple[str, ...], list[str]] = {}
        for acl in of_role:
            grant = [acl.principal, *(f"--operation {name}" for name in acl.operations)]
            if acl.pattern_type == "prefixed":
                grant.append("--resource-pattern-type prefixed")
            resources.setdefault(tuple(grant), []).append(f"--{acl.resource_type} {acl.name}")
        for shared, names in resources.items():
            say(" ".join(["allow", *shared, *names]))
