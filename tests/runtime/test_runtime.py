import asyncio
import json
import logging
import socket

import aiohttp
import pytest
from aiohttp import web

from berth.log.base import LogError, LogUnavailable
from berth.model.errors import BerthError
from berth.runtime.address import Endpoints, HttpAddress
from berth.runtime.context import Context
from berth.runtime.http import serve_http
from berth.runtime.logs import JsonFormatter, TextFormatter
from berth.runtime.metrics import BulkHistogram
from berth.runtime.process import run_until_stopped
from berth.runtime.retry import ride_out_outages
from tests.faults.virtual_time import run_in_virtual_time


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("9100", "127.0.0.1:9100"),
        (":9100", "127.0.0.1:9100"),
        ("0.0.0.0:80", "0.0.0.0:80"),
        ("[::1]:80", "[::1]:80"),
    ],
)
def test_an_address_is_on_loopback_unless_it_says_otherwise(text, address):
    assert str(HttpAddress.parse(text)) == address


@pytest.mark.parametrize("text", ["host", "host:", "http://host:80", ":65536", ":-1", ":0000001x"])
def test_a_wrong_address_is_refused(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        HttpAddress.parse(text)


def test_users_text_cannot_forge_a_log_line_or_drive_a_terminal(caplog):
    Context("test", "pool").logger.warning("seen", id="a\n\x1b[2J\ud800", size=2**70, level="x")
    (record,) = caplog.records
    as_json, as_text = JsonFormatter().format(record), TextFormatter().format(record)
    assert as_json.isprintable()
    assert as_text.isprintable()
    assert json.loads(as_json).items() >= {"level": "warning", "service": "test"}.items()


def test_an_outage_is_told_once_and_a_lasting_error_is_not_retried(caplog):
    caplog.set_level(logging.INFO)
    context, readiness = Context("test", "pool"), []

    async def attempt(connected):
        readiness.append(context.ready)
        if len(readiness) % 20 == 0:
            connected()
        raise LogUnavailable("down") if len(readiness) < 40 else LogError("disk full")

    with pytest.raises(LogError):
        run_in_virtual_time(ride_out_outages(context, attempt))
    assert caplog.messages == ["waiting for the bus", "reached the bus"] * 2
    assert not any(readiness)


async def test_services_share_one_server():
    first, second = Context("first", "pool"), Context("second", "pool")
    BulkHistogram("berth_sizes", "Sizes.", (1, 10), first.registry).observe(10, times=3)

    async def page(_):
        return web.Response(text="page")

    async with (
        serve_http(Endpoints(HttpAddress.parse("0")), [first, second]) as url,
        aiohttp.ClientSession(url) as session,
    ):

        async def get(path):
            async with session.get(path) as response:
                return response.status, await response.text()

        assert (await get("/other"))[0] == 404
        first.ready, second.handler = True, page
        assert await get("/readyz") == (503, "not ready: second\n")
        assert await get("/") == (200, "page")
        assert (await get("/healthz"))[0] == 200
        second.ready = True
        assert (await get("/readyz"))[0] == 200
        _, metrics = await get("/metrics")
    assert metrics.count("# TYPE berth_ready ") == 1
    assert 'berth_ready{pool="pool",service="second"} 1.0' in metrics
    assert 'berth_sizes_bucket{le="1.0",pool="pool",service="first"} 0.0' in metrics
    assert 'berth_sizes_bucket{le="10.0",pool="pool",service="first"} 3.0' in metrics
    assert 'berth_sizes_sum{pool="pool",service="first"} 30.0' in metrics


async def test_a_taken_port_is_an_error_unless_any_will_do():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = HttpAddress(*taken.getsockname())
        with pytest.raises(BerthError, match=f"cannot listen on {address}"):
            async with serve_http(Endpoints(address), []):
                pass
        async with serve_http(Endpoints(address._replace(or_any_port=True)), []) as url:
            assert url.startswith("http://127.0.0.1:")
            assert url != f"http://{address}"


async def test_one_services_failure_stops_the_others_cleanly():
    cleaned = []

    async def steady(_):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async def failing(_):
        raise LogError("disk full")

    with pytest.raises(LogError):
        await run_until_stopped({"steady": steady, "failing": failing}, "pool", Endpoints())
    assert cleaned
