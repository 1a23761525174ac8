"""Who the server takes a caller for."""

import json
import socket
import ssl
import time
from pathlib import Path

from tests.support.mosquitto import certificates
from tests.support.pools import read_topic
from tests.support.processes import wait_until
from tests.support.server import Server, connect, other_accounts, send

JSON = {"Content-Type": "application/json"}
JOB = {"id": "job", "queue": "open", "requests": {"cpu": 1}}


def test_a_token_holds_on_every_server_until_it_is_revoked_or_expires(berth, bus):
    one, two = Server(berth, bus), Server(berth, bus, "--log-level", "debug")
    token = berth.run("token", "create", "ada", "--group", "lab,@ml", bus=bus).stdout.strip()
    for server in one, two:
        me = send(server.url, "GET", "/me", token=token).json
        assert me == {"user": "ada", "groups": ["lab", "ml"]}
    _, id, secret = token.split("_", 2)
    for wrong in None, token[:-1], f"{token}x", id, secret, "berth__", "\xe9":
        reply = send(one.url, "GET", "/me", token=wrong)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")

    as_ada = {"BERTH_SERVER": one.url, "BERTH_TOKEN": f"{token}\r\n"}
    other = berth.run("token", "create", "bo", "--server", one.socket).stdout.strip()
    listed = berth.run("token", "list", "--json", env=as_ada).stdout
    assert [json.loads(line)["id"] for line in listed.splitlines()] == [id]
    for command, words in [(("create", "root"), "admin"), (("revoke", other), "no such token")]:
        refused = berth.run("token", *command, env=as_ada, check=False)
        assert refused.returncode == 1 and words in refused.stderr
    stored = json.dumps(read_topic(bus, "tokens"))
    assert id in stored
    for text in stored, listed, one.process.output(), two.process.output():
        assert secret not in text

    assert berth.run("token", "revoke", token, env=as_ada).stdout == f"{id}\n"
    assert send(one.url, "GET", "/me", token=token).status == 401
    wait_until(lambda: send(two.url, "GET", "/me", token=token).status == 401)
    assert send(two.url, "GET", "/me", token=other).status == 200

    brief = one.admin("POST", "/tokens", {"user": "cy", "expiresInSeconds": 0.2}).json
    time.sleep(0.25)
    assert brief["expiresTime"] == brief["createdTime"] + 200
    assert send(one.url, "GET", "/me", token=brief["token"]).status == 401


def test_over_the_socket_the_caller_is_the_account_and_a_proxy_speaks_for_others(
    berth, embedded_bus
):
    proxy, person, chief = other_accounts(3)
    trust = ("--trust-proxy", f"unix:{proxy},192.0.2.0/24", "--groups-header", "X-Groups")
    server = Server(berth, embedded_bus, *trust, command="up")
    server.configure({"queues": {"open": {}}, "admins": [f"@{chief}", "@staff"]})

    def me(account, headers=None, token=None):
        return send(server.socket, "GET", "/me", account=account, headers=headers, token=token)

    claim = {"X-Forwarded-User": "ada", "X-Groups": "lab, staff"}
    assert me(None).json["admin"] and me(chief).json["admin"]
    assert me(person, claim).json == {"user": person, "groups": [person]}
    assert me(proxy, claim).json == {"user": "ada", "groups": ["lab", "staff"], "admin": True}
    assert me(proxy, {"X-Forwarded-User": "@staff"}).json == {"user": "@staff"}
    assert me(proxy, token=server.token("bo")).json == {"user": "bo"}
    assert me(proxy).status == me(proxy, {"X-Forwarded-User": " "}).status == 401
    assert me(proxy, {"X-Forwarded-User": "ada", "x-forwarded-user": "bo"}).status == 401
    assert send(server.url, "GET", "/me", headers=claim).status == 401


def test_no_other_site_can_use_a_proxys_login(berth, embedded_bus):
    trust = ("--trust-proxy", "127.0.0.1", "--user-header", "Remote-User")
    server = Server(berth, embedded_bus, *trust, command="up")
    server.configure({"queues": {"open": {}}})

    def status(method, path, body, headers):
        return send(server.url, method, path, body, headers=headers | {"Remote-User": "ada"}).status

    for headers in (
        {"Content-Type": "text/plain"},
        {},
        JSON | {"Origin": "https://other.example"},
        JSON | {"Origin": "null"},
        JSON | {"Origin": server.url, "Sec-Fetch-Site": "same-site"},
        JSON | {"Sec-Fetch-Site": "cross-site"},
    ):
        assert status("POST", "/workloads", JOB, headers) == 403, headers
    assert not read_topic(embedded_bus, "workloads")
    assert status("POST", "/workloads", JOB, JSON | {"Origin": server.url}) in (201, 202)
    assert status("DELETE", "/workloads/job", None, {"Origin": "https://other.example"}) == 403
    preflight = send(server.url, "OPTIONS", "/workloads", headers={"Origin": "https://o.example"})
    assert preflight.status == 405 and "Access-Control-Allow-Origin" not in preflight.headers
    assert status("DELETE", "/workloads/job", None, {"Sec-Fetch-Site": "same-origin"}) in (200, 202)


def test_tls(berth, embedded_bus, tmp_path):
    certificates(tmp_path, "server")
    certificate, key, authority = (tmp_path / n for n in ("server.pem", "server.key", "ca.pem"))
    server = Server(berth, embedded_bus, "--tls-cert", certificate, "--tls-key", key)
    assert server.url.startswith("https://")
    address = "127.0.0.1", int(server.url.rpartition(":")[2])
    with socket.create_connection(address):  # Its handshake never comes.
        trusting = ssl.create_default_context(cafile=authority)
        assert server.call("ada", "GET", "/me", context=trusting).json == {"user": "ada"}
        env = server.env("ada")
        assert "ada" in berth.run("token", "list", env=env | {"SSL_CERT_FILE": authority}).stdout
        assert "SSL_CERT_FILE" in berth.run("token", "list", env=env, check=False).stderr
        plain = env | {"BERTH_SERVER": server.url.replace("https", "http")}
        assert "use https://" in berth.run("token", "list", env=plain, check=False).stderr
        assert server.process.stop() == 0
    assert "Traceback" not in server.process.output()

    options = ("--http", "0", "--tls-cert", certificate, "--tls-key", tmp_path / "ca.key")
    refused = berth.run("server", *options, bus=embedded_bus, check=False)
    assert refused.returncode == 1 and "its PEM key" in refused.stderr


def test_a_socket_is_taken_over_only_from_a_dead_server(berth, embedded_bus, tmp_path):
    first = Server(berth, embedded_bus)
    path = Path(first.socket.removeprefix("unix:"))
    (tmp_path / "notes").write_text("mine")
    for taken in path, tmp_path / "notes":
        refused = berth.run("server", "--socket", taken, bus=embedded_bus, check=False)
        assert refused.returncode == 1 and "Give another --socket" in refused.stderr
    assert (tmp_path / "notes").read_text() == "mine"
    connect(first.socket).close()

    first.process.kill()
    first.process.wait()
    gone = berth.run("token", "list", "--server", first.socket, check=False)
    assert "Is `berth server` running?" in gone.stderr
    second = berth.start("server", "--socket", path, bus=embedded_bus)
    second.wait_for("starting")
    assert first.admin("GET", "/me").json["admin"]
    assert second.stop() == 0 and not path.exists()
