"""Every route as owner, stranger, admin and nobody, with each answer held to the OpenAPI file."""

import json
from itertools import count

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from berth.log import Bus
from tests.support.pools import read_topic
from tests.support.processes import ROOT, Berth, wait_until
from tests.support.server import Server, other_accounts, send

API = json.loads((ROOT / "schemas/openapi.json").read_text())
OPERATIONS = sorted((verb.upper(), path) for path, verbs in API["paths"].items() for verb in verbs)
ROLES = "owner", "stranger", "admin", "nobody"
# The owner's payload has it, and their job prints it. "c2Vjcm" is how its base64 starts.
SECRET = "secret-of-the-owner"
TRACES = SECRET.encode(), b"c2Vjcm"

TEXT = {"text": "hello"}

ANYONE = 200, 200, 200, 200
USERS = 200, 200, 200, 401
OWNER = 200, 403, 200, 401
ADMIN = 403, 403, 200, 401


def job(id, **fields):
    fields = {
        "queue": "lab",
        "requests": {"cpu": 0.1},
        "payload": {"notes": {"key": SECRET}},
    } | fields
    return {"type": "workload.submitted", "id": id} | fields


# What each role gets, and the request. In a path, `{held}` is a new, held workload of the owner's,
# `{spare}` a new node, and `{token}` the id of a new token of theirs.
CASES = {
    "GET /": (ANYONE, "/"),
    "GET /live.css": (ANYONE, "/live.css"),
    "GET /live.js": (ANYONE, "/live.js"),
    "GET /api/v1/openapi.json": (ANYONE, "/openapi.json"),
    "GET /api/pool": (USERS, "/api/pool"),
    "GET /api/why": (USERS, "/api/why?id=waits"),
    "GET /api/queues": (USERS, "/api/queues"),
    "GET /api/workloads": (USERS, "/api/workloads?state=ineligible"),
    "GET /api/nodes": (USERS, "/api/nodes"),
    "GET /api/decisions": (USERS, "/api/decisions"),
    "GET /api/v1/me": (USERS, "/me"),
    "GET /api/v1/pool": (USERS, "/pool"),
    "GET /api/v1/outline": (USERS, "/outline"),
    "GET /api/v1/hints": (USERS, "/hints?id=wiats&node=n2"),
    "GET /api/v1/queues": (USERS, "/queues"),
    "GET /api/v1/queues/{name}": (USERS, "/queues/lab"),
    "GET /api/v1/queues/{name}/usage": (USERS, "/queues/lab/usage"),
    "GET /api/v1/shares": (USERS, "/shares?queue=lab"),
    "GET /api/v1/queue-tree": (USERS, "/queue-tree"),
    "GET /api/v1/nodes": (USERS, "/nodes"),
    "GET /api/v1/nodes/{name}": (USERS, "/nodes/n1"),
    "GET /api/v1/config": (USERS, "/config"),
    "GET /api/v1/recent-decisions": (USERS, "/recent-decisions"),
    "GET /api/v1/decisions": (USERS, "/decisions"),
    "GET /api/v1/decisions/latest": (USERS, "/decisions/latest"),
    "GET /api/v1/rounds": (USERS, "/rounds"),
    "GET /api/v1/bill": (OWNER, "/bill?user={owner}"),
    "GET /api/v1/workloads": (USERS, "/workloads?state=waiting&state=finished"),
    "GET /api/v1/workloads/{id}": (OWNER, "/workloads/waits"),
    "GET /api/v1/workloads/{id}/why": (USERS, "/workloads/waits/why"),
    "GET /api/v1/workloads/{id}/history": (USERS, "/workloads/ran/history"),
    "GET /api/v1/workloads/{id}/admission": (USERS, "/workloads/ran/admission"),
    "GET /api/v1/workloads/{id}/output": (OWNER, "/workloads/ran/output"),
    "POST /api/v1/details": (USERS, "/details", {"ids": ["waits", "ran", "never"]}),
    "POST /api/v1/workloads/{id}/message": ((409, 403, 409, 401), "/workloads/ran/message", TEXT),
    "POST /api/v1/waits": (USERS, "/waits", {"waits": [{"id": "ran"}]}),
    "POST /api/v1/workloads": ((201, 403, 201, 401), "/workloads", job("{new}", gates=["hold"])),
    "POST /api/v1/events": (USERS, "/events", [{"type": "workload.cancelled", "id": "{held}"}]),
    "DELETE /api/v1/workloads/{id}": (OWNER, "/workloads/{held}"),
    "POST /api/v1/workloads/{id}/priority": (OWNER, "/workloads/{held}/priority", {"priority": 1}),
    "POST /api/v1/workloads/{id}/hold": (OWNER, "/workloads/{held}/hold", {"gate": "more"}),
    "POST /api/v1/workloads/{id}/release": (OWNER, "/workloads/{held}/release", {}),
    "POST /api/v1/workloads/{id}/retry": ((201, 403, 201, 401), "/workloads/ran/retry", {}),
    "POST /api/v1/workloads/{id}/retry-submission": (OWNER, "/workloads/ran/retry-submission", {}),
    "PUT /api/v1/config": (ADMIN, "/config", {"type": "config.applied", "config": "{config}"}),
    "POST /api/v1/nodes/{name}/cordon": (ADMIN, "/nodes/{spare}/cordon", {"reason": "test"}),
    "DELETE /api/v1/nodes/{name}": (ADMIN, "/nodes/{spare}"),
    "POST /api/v1/tokens": (ADMIN, "/tokens", {"user": "guest"}),
    "GET /api/v1/tokens": (USERS, "/tokens"),
    "DELETE /api/v1/tokens/{id}": ((200, 404, 200, 401), "/tokens/{token}"),
}


class Lab:
    """Over the socket, nobody is a trusted proxy that names no user."""

    def __init__(self, berth, directory, way):
        names = other_accounts(4) if way == "account" else ["ada", "bo", "chief", None]
        self.names, self._way, self._numbers = dict(zip(ROLES, names, strict=True)), way, count()
        self.bus = Bus(str(directory / "log.db"))
        trust = ["--trust-proxy", f"unix:{names[3]}"] if names[3] else []
        self.server = Server(berth, self.bus, "--history", directory / "history.db", *trust)
        berth.start("scheduler", bus=self.bus)
        agent = "--node", "n1", "--capacity", "cpu=8", "--work-dir", directory / "work"
        berth.start("agent", "--run", *agent, bus=self.bus)
        self.config = {
            "admins": [names[2]],
            "queues": {"lab": {"members": [names[0]]}},
            "settings": {"placement": "Pack"},
        }
        self.server.configure(self.config)
        for name in names[:3]:
            self.server.token(name)
        self.submit("waits", gates=["hold"])
        self.submit("ran", payload={"command": ["sh", "-c", f"echo {SECRET}; exit 3"]})
        self.submit("rejected", queue="none")
        wait_until(lambda: self.server.admin("GET", "/workloads/ran").json.get("outcome"))

    def submit(self, id, **fields):
        self.server.ask(self.names["owner"], "POST", "/workloads", job(id, **fields))
        return id

    def call(self, role, method, path, body=None):
        if self._way == "token":
            return self.server.call(self.names[role], method, path, body)
        return send(self.server.socket, method, path, body, account=self.names[role])

    def fill(self, request):
        """With new things in place of the names in braces."""
        text, new = json.dumps(request), f"new-{next(self._numbers)}"
        if "{held}" in text:
            self.submit(new, gates=["hold", "for-ever"])
        if "{spare}" in text:
            node = {"type": "node.stats", "node": new, "capacity": {}, "static": True}
            self.server.admin("POST", "/events", [node])
            wait_until(lambda: self.server.admin("GET", f"/nodes/{new}").status == 200)
        if "{token}" in text:
            new = self.server.admin("POST", "/tokens", {"user": self.names["owner"]}).json["id"]
        for name in "{new}", "{held}", "{spare}", "{token}":
            text = text.replace(name, new)
        text = text.replace('"{config}"', json.dumps(self.config))
        return json.loads(text.replace("{owner}", self.names["owner"]))

    def written(self):
        return [read_topic(self.bus, topic) for topic in ("workloads", "config", "tokens")]


@pytest.fixture(scope="module", params=["token", "account"])
def lab(request, tmp_path_factory):
    berth = Berth(tmp_path_factory.mktemp("processes"))
    try:
        yield Lab(berth, tmp_path_factory.mktemp("lab"), request.param)
    finally:
        berth.stop_all()


def check(schema, value):
    Draft202012Validator({"components": API["components"], **schema}).validate(value)


def check_described(method, path, reply):
    responses = API["paths"][path][method.lower()]["responses"]
    described = responses[str(reply.status)]
    if "$ref" in described:
        described = API["components"]["responses"][str(reply.status)]
    if "content" in described:
        schema = described["content"][reply.headers.get_content_type()]["schema"]
        for line in filter(None, reply.data.splitlines()):
            check(schema, json.loads(line))


def shows_the_secret(reply):
    return any(trace in reply.data for trace in TRACES)


def test_the_openapi_file_is_valid_and_every_route_has_a_case():
    validate(API)
    assert sorted(CASES) == sorted(map(" ".join, OPERATIONS))


def test_every_route_as_every_role(lab):
    revealing = {"owner": set(), "stranger": set(), "admin": set(), "nobody": set()}
    for method, path in OPERATIONS:
        statuses, *request = CASES[f"{method} {path}"]
        for role, status in zip(ROLES, statuses, strict=True):
            address, *body = lab.fill(request)
            before = lab.written()
            reply = lab.call(role, method, address, *body)
            where = method, path, role, reply.data[:300]
            # A busy machine's scheduler may answer late.
            assert reply.status in ([status, 202] if status < 300 else [status]), where
            check_described(method, path, reply)
            if body:
                content = API["paths"][path][method.lower()]["requestBody"]["content"]
                check(content["application/json"]["schema"], *body)
            if method == "GET" or role in ("stranger", "nobody") or status >= 400:
                assert lab.written() == before, where
            if shows_the_secret(reply):
                revealing[role].add(path.removeprefix("/api/v1"))
    private = {f"/workloads/{{id}}{end}" for end in ("", "/admission", "/output")}
    private |= {"/workloads/{id}/retry-submission", "/decisions", "/details"}
    assert revealing == {"owner": private, "stranger": set(), "admin": private, "nobody": set()}


@pytest.mark.parametrize("id", ["ran", "rejected"])
def test_finished_work_is_still_its_owners(lab, id):
    replies = [lab.call(role, "GET", f"/workloads/{id}") for role in ROLES]
    assert tuple(reply.status for reply in replies) == OWNER
    check_described("GET", "/api/v1/workloads/{id}", replies[0])
    assert lab.call("stranger", "GET", f"/workloads/{id}/why").json["id"] == id


def test_an_unknown_id_is_unknown_to_all_who_may_ask(lab):
    for method in "GET", "DELETE":
        for role, status in zip(ROLES, (404, 404, 404, 401), strict=True):
            assert lab.call(role, method, "/workloads/never").status in (status, 202)


def test_the_public_view_only_looks_and_shows_no_secret(lab, berth):
    public = Server(berth, lab.bus, "--public-view")
    wait_until(lambda: public.admin("GET", "/workloads/ran/history").status == 200)
    shown = set()
    for method, path in OPERATIONS:
        address, *body = lab.fill(CASES[f"{method} {path}"][1:])
        if path.startswith("/api/v1"):
            address = f"/api/public{address}"
        before = lab.written()
        reply = send(public.url, method, address, *body)
        assert reply.status in (200, 404, 405) and not shows_the_secret(reply), path
        assert lab.written() == before, path
        if reply.status == 200 and path.startswith("/api/v1"):
            shown.add(f"{method} {path.removeprefix('/api/v1')}")
    looks = "pool outline hints queue-tree recent-decisions nodes nodes/{name} queues queues/{name}"
    looks += " shares queues/{name}/usage workloads workloads/{id}/why workloads/{id}/history"
    assert shown == {f"GET /{path}" for path in looks.split()}
