"""Looking into a live pool from a test that is not asynchronous."""

import asyncio
import fcntl
import json
import signal
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from berth.log import KAFKA_SCHEME
from tests.support.processes import free_port, wait_until


def suspend(process, bus):
    """Between two of its writes, since within one it would keep the embedded log locked."""
    with ExitStack() as stack:
        if not bus.address.startswith(KAFKA_SCHEME):
            fcntl.flock(stack.enter_context(Path(f"{bus.address}-lock").open()), fcntl.LOCK_EX)
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def read_topic(bus, topic):
    """The JSON messages that `topic` holds now."""

    async def read():
        async with bus.open() as log:
            return [record async for records in log.read(topic) for record in records]

    return [json.loads(record.value) for record in asyncio.run(read()) if record.value]


def write_topics(bus, **messages):
    """Append (key, JSON value or None) pairs to each named topic."""

    async def write():
        async with bus.open() as log:
            await log.publish(
                {
                    topic: [
                        (key.encode(), value and json.dumps(value).encode()) for key, value in pairs
                    ]
                    for topic, pairs in messages.items()
                }
            )

    asyncio.run(write())


def wait_for_messages(bus, topic, count=1, **fields):
    """The messages on `topic` that have these `fields`, once there are at least `count`."""

    def enough():
        found = [message for message in read_topic(bus, topic) if fields.items() <= message.items()]
        return len(found) >= count and found

    return wait_until(enough, what=f"{count} of {fields} on {topic}", interval=0.1)


def fetch(url):
    """The body at a local `url`, or None while it does not answer with success."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=30) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        error.close()
        return None
    except OSError:
        return None


def start_service(berth, *args, **options):
    """Start a service with HTTP, at the result's `url`, and wait until it is ready."""
    address = f"127.0.0.1:{free_port()}"
    service = berth.start(*args, "--http", address, **options)
    service.url = f"http://{address}"
    wait_until_ready(service)
    return service


def wait_until_ready(service):
    def ready():
        assert service.poll() is None, service.output()
        return fetch(f"{service.url}/readyz")

    wait_until(ready, what=f"{service.url} to be ready")


def samples(scraped):
    families = text_string_to_metric_families(scraped)
    return [sample for family in families for sample in family.samples]


def metric(service, name, **labels):
    """The sum of a service's series with this name and these labels."""
    return sum(
        sample.value
        for sample in samples(fetch(f"{service.url}/metrics"))
        if sample.name == name and labels.items() <= sample.labels.items()
    )
