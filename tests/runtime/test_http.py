"""Clients that are slow, idle, greedy or broken do not get in the way of others."""

import asyncio
import gzip
import resource
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest
from aiohttp import web

from berth.runtime import listener
from berth.runtime.address import Endpoints, HttpAddress
from berth.runtime.context import Context
from berth.runtime.http import serve_http
from tests.support.pools import fetch, start_service, wait_for_messages
from tests.support.processes import eventually

HALF = b"GET /healthz HTTP/1.1\r\nHost: loc"


def get(path, *headers):
    return "\r\n".join([f"GET {path} HTTP/1.1", "Host: localhost", *headers, "\r\n"]).encode()


def address_of(url):
    return urlsplit(url).hostname, urlsplit(url).port


@pytest.fixture
def connect():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], min(limits[1], 8192)), limits[1]))
    with ExitStack() as stack:

        def connect(url, data):
            client = stack.enter_context(socket.create_connection(address_of(url), 60))
            with suppress(ConnectionError):
                client.sendall(data)
            return client

        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_pool_with_few_descriptors_works_through_any_requests(berth, embedded_bus, connect):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    pool = start_service(berth, "up", "--run", bus=embedded_bus, preexec_fn=limit)
    for unfinished in HALF, b"", get("/healthz", "Content-Length: 99"):
        for _ in range(1100):
            connect(pool.url, unfinished)
        assert fetch(f"{pool.url}/healthz") == "ok\n"
        assert psutil.Process(pool.pid).num_fds() < 512
    berth.run("submit", "--id", "meanwhile", "--cpu", "0.1", bus=embedded_bus)
    wait_for_messages(embedded_bus, "decisions", type="workload.queued", id="meanwhile")

    bomb = gzip.compress(bytes(1 << 24))
    for request, status in {
        b"\x16\x03\x01\x02\x00\x01\r\n\r\n": b"400",
        get("/" + "a" * 100_000): b"400",
        get("/healthz", *["X: y"] * 1000): b"400",
        get("/healthz", "Content-Length: -1"): b"400",
        get("/healthz", "Transfer-Encoding: chunked") + b"zz\r\n": b"400",
        get("http://[/"): b"400",
        get("/api/why?id=%ff%00"): b"404",
        get("/api/queues?limit=" + "9" * 5000): b"400",
        get("/healthz", "Content-Encoding: gzip", f"Content-Length: {len(bomb)}") + bomb: b"200",
        get("/healthz", "Connection: Upgrade", "Upgrade: websocket") + b"\0": b"200",
        b"POST /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999999\r\n\r\n": b"405",
    }.items():
        assert connect(pool.url, request).recv(100)[9:12] == status, request[:50]
    assert fetch(f"{pool.url}/healthz") == "ok\n"
    assert pool.stop() == 0
    assert "Traceback" not in pool.output()
    assert '"error"' not in pool.output()


async def test_a_client_has_a_deadline_and_the_server_has_none(monkeypatch):
    monkeypatch.setattr(listener, "CLIENT_SECONDS", 1)
    context, may_answer = Context("test", "pool"), asyncio.Event()

    async def slow(_):
        await may_answer.wait()
        return web.Response(text="at last")

    async def large(_):
        return web.Response(body=bytes(64 << 20))

    async def client(data):
        reader, writer = await asyncio.open_connection(*address_of(url))
        writer.write(data)
        writers.append(writer)
        return reader

    routes, writers = {"/slow": slow, "/large": large}, []
    context.handler = lambda request: routes[request.path](request)
    async with serve_http(Endpoints(HttpAddress.parse("0")), [context]) as url:
        patient, unread = await client(get("/slow")), await client(get("/large"))
        await unread.readline()
        for reader in await client(b""), await client(HALF):
            assert await reader.read() == b""
        assert len(await unread.read()) < 64 << 20
        may_answer.set()
        assert (await patient.read()).endswith(b"at last")
    for writer in writers:
        writer.close()


async def test_requests_behind_a_stuck_route_are_bounded_and_spare_the_others(monkeypatch, connect):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 32)
    context, begun, waiting = Context("test", "pool"), [], set()

    async def stuck(request):
        begun.append(None)
        waiting.add(request.protocol)
        try:
            await asyncio.Event().wait()
        finally:
            waiting.remove(request.protocol)

    context.handler = stuck
    async with (
        serve_http(Endpoints(HttpAddress.parse("0")), [context]) as url,
        aiohttp.ClientSession() as http,
    ):
        clients = [connect(url, get("/stuck")) for _ in range(100)]
        await eventually(lambda: len(begun) == 100 and len(waiting) <= 32)
        async with http.get(f"{url}/healthz") as response:
            assert response.status == 200
        for client in clients:
            client.close()
        await eventually(lambda: not waiting)
