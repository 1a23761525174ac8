"""What is past a limit is refused before it costs anything, and only for the one who asked."""

import gzip
import resource
import socket
from contextlib import ExitStack

from berth.server.limits import BURST_SECONDS, MAX_OPEN_REQUESTS
from tests.support.processes import wait_until
from tests.support.server import Server, send


def begin(stack, server, user, *headers, path="/workloads"):
    """A POST whose body has not been sent."""
    address = "127.0.0.1", int(server.url.rpartition(":")[2])
    sock = stack.enter_context(socket.create_connection(address, timeout=20))
    login = [f"Authorization: Bearer {server.token(user)}"] if user else []
    lines = [f"POST /api/v1{path} HTTP/1.1", "Host: localhost", *login, *headers, "", ""]
    sock.sendall("\r\n".join(lines).encode())
    return sock


def status_of(sock):
    return int(sock.recv(100)[9:12])


def open_requests(server):
    lines = server.admin("GET", "/metrics").data.decode().splitlines()
    return next(float(n.split()[-1]) for n in lines if n.startswith("berth_server_open_requests"))


def test_bodies(berth, embedded_bus):
    server = Server(berth, embedded_bus)
    with ExitStack() as stack:
        for path, limit in ("/workloads", 1 << 20), ("/events", 5 << 20):
            declared = begin(stack, server, "ada", f"Content-Length: {limit + 1}", path=path)
            assert status_of(declared) == 413
        endless = begin(stack, server, "ada", "Transfer-Encoding: chunked")
        endless.sendall(b"100001\r\n" + bytes(0x100001))
        assert status_of(endless) == 413
        assert status_of(begin(stack, server, None, "Content-Length: 10")) == 401

    packed = {"Content-Encoding": "gzip"}
    assert server.call("ada", "POST", "/events", gzip.compress(b"[]"), headers=packed).status == 415
    job = {"id": "a", "queue": "q", "requests": {"cpu": 1}}
    for path, body, words in [
        ("/events", [{}] * 1001, "1000"),
        ("/events", b"[" * 100_000, "not valid"),
        ("/workloads", b'{"id": "a", "payload": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", ""),
        ("/workloads", b"\xff", "not valid"),
        ("/workloads", b'{"id": "\xff", "requestId": "\\ud800"}', ""),
        ("/workloads", job | {"payload": "x" * (257 << 10)}, "256 KiB"),
        ("/workloads", job | {"type": "workload.adopted"}, "must be workload.submitted"),
        ("/workloads", job | {"requests": {"cpu": "lots"}}, "cpu"),
        ("/workloads/a/priority", {"priority": 1e99}, "priority"),
        (f"/workloads/{'a' * 300}/hold", None, "253"),
    ]:
        reply = server.call("ada", "POST", path, body)
        assert reply.status == 400 and words in reply.json["error"], reply.data[:300]
    assert "Traceback" not in server.process.output()


def test_rates(berth, embedded_bus):
    server = Server(berth, embedded_bus, "--rate-limit", "1")
    ada = server.env("ada")
    server.token("bo")
    for user, usual in ("ada", 200), (None, 401):
        statuses = [server.call(user, "GET", "/me").status for _ in range(BURST_SECONDS)]
        assert statuses[:3] == [usual] * 3
        refusal = wait_until(lambda u=user: (r := server.call(u, "GET", "/me")).status == 429 and r)
        assert refusal.headers["Retry-After"] == "1"
    assert server.call("bo", "GET", "/me").status == 200
    assert "ada" in berth.run("token", "list", env=ada).stdout  # A command waits its turn.

    assert server.call("bo", "POST", "/events", [{}] * 1000).status == 200
    assert int(server.call("bo", "GET", "/me").headers["Retry-After"]) > 1


def test_connections(berth, embedded_bus):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    server = Server(berth, embedded_bus, preexec_fn=few_descriptors)
    most = 1024 // 4 * 3 // 8
    with ExitStack() as stack:
        held = [begin(stack, server, "ada", "Content-Length: 2") for _ in range(MAX_OPEN_REQUESTS)]
        wait_until(lambda: open_requests(server) == MAX_OPEN_REQUESTS)
        assert "64 requests open" in server.call("ada", "GET", "/me").json["error"]
        for _ in range(most - MAX_OPEN_REQUESTS):
            begin(stack, server, "bo", "Content-Length: 2")
        wait_until(lambda: open_requests(server) == most)
        assert f"the server has {most}" in server.call("bo", "GET", "/me").json["error"]

        address = held[0].getpeername()
        silent = [stack.enter_context(socket.create_connection(address, 20)) for _ in range(300)]
        assert silent[0].recv(1) == b""
        assert server.call("cy", "GET", "/me").status == 200
        held[0].sendall(b"{}")
        assert status_of(held[0]) == 400
    wait_until(lambda: send(server.url, "GET", "/me", token=server.token("ada")).status == 200)
