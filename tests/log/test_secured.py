"""A broker with TLS, SASL and only the ACLs that `berth init --print` gives."""

import asyncio
import json
import os
import re
import sys
import time
from itertools import count
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from berth import BlockingClient
from berth.log import Bus
from berth.log.base import LogError, LogUnavailable
from tests.client.support import shell
from tests.log.helpers import administer, values_of
from tests.log.issuer import Issuer, token_for
from tests.scheduler.pool import Pool, config, queue, submitted, total
from tests.scheduler.test_deleted_topics import delete
from tests.support.kafka import Broker, compile_java
from tests.support.mosquitto import Mosquitto
from tests.support.pools import read_topic, start_service, wait_for_messages
from tests.support.processes import ROOT, Berth, eventually, free_port, wait_until
from tests.support.server import Server

CONFIG = """
queues:
  open: {}
  red: {tenant: red}
  blue: {tenant: blue}
settings: {placement: Pack}
"""
PASSWORD = "a secret"


class Secured:
    def __init__(self, directory, certificates):
        self.directory, self.certificates = directory, certificates
        self.ports = {name: free_port() for name in ("ADMIN", "MUTUAL", "LOGIN")}
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in self.ports.items())
        login, module = "listener.name.login", "org.apache.kafka.common.security"
        scram = f"{module}.scram.ScramLoginModule required;"
        properties = {
            "listeners": f"{listeners},CONTROLLER://@CONTROLLER@",
            "listener.security.protocol.map": (
                "ADMIN:PLAINTEXT,CONTROLLER:PLAINTEXT,MUTUAL:SSL,LOGIN:SASL_SSL"
            ),
            "inter.broker.listener.name": "ADMIN",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            # Kafka's own validator for unsigned tokens, which checks the subject, scope and times.
            f"{login}.oauthbearer.sasl.jaas.config": (
                f"{module}.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
            ),
            f"{login}.oauthbearer.connections.max.reauth.ms": 1500,
            f"{login}.scram-sha-256.sasl.jaas.config": scram,
            f"{login}.scram-sha-512.sasl.jaas.config": scram,
            f"{login}.plain.sasl.jaas.config": (
                f'{module}.plain.PlainLoginModule required user_berth-agent="{PASSWORD}";'
            ),
        }
        self.broker = Broker(directory / "broker", properties, self.ports["LOGIN"])
        self.admin = Bus(f"kafka://127.0.0.1:{self.ports['ADMIN']}")

    def printed(self, pool):
        options = ("--pool", pool, "--tenant", "red", "--tenant", "blue", "--replicas", 1)
        printed = Berth(self.directory).run("init", "--print", "--json", *options)
        return list(map(json.loads, printed.stdout.splitlines()))

    def provision(self, records):
        acls = [record for record in records if record["type"] == "acl"]
        bindings = [
            AclBinding(
                acl["resourceType"].replace("-", "_"),
                acl["name"],
                acl["patternType"],
                acl["principal"],
                "*",
                operation.replace("Configs", "_Configs"),
                "allow",
            )
            for acl in acls
            for operation in acl["operations"]
        ]
        administer(self.admin, "create_acls", bindings)
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            users = [
                UserScramCredentialUpsertion(user.removeprefix("User:"), info, PASSWORD.encode())
                for user in {acl["principal"] for acl in acls}
            ]
            administer(self.admin, "alter_user_scram_credentials", users)
        topics = [
            NewTopic(r["name"], r["partitions"], r["replicationFactor"], config=r["configs"])
            for r in records
            if r["type"] == "topic"
        ]
        administer(self.admin, "create_topics", topics)

        # The broker applies changes in order, so once it has the topics it has the rest.
        async def applied():
            async with self.admin._replace(pool=pool).open() as log:
                return await log.spans(last)

        pool, _, last = topics[-1].topic.partition(".")
        wait_until(lambda: asyncio.run(applied()))

    def bus(self, listener, *lines):
        file = self.directory / f"{len(list(self.directory.iterdir()))}.properties"
        trust = f"ssl.truststore.type=PEM\nssl.truststore.location={self.certificates}/ca.pem"
        file.write_text("\n".join([trust, *lines]))
        return Bus(f"kafka://127.0.0.1:{self.ports[listener]}", "berth", file)

    def login(self, role, *lines, password=PASSWORD, pool="berth"):
        return self.bus(
            "LOGIN",
            "security.protocol=SASL_SSL",
            "sasl.mechanism=SCRAM-SHA-512",
            "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required "
            f'username="{pool}-{role}" password="{password}";',
            *lines,
        )._replace(pool=pool)

    def oauth(self, url, *lines):
        sasl = "security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER"
        return self.bus("LOGIN", *sasl, f"sasl.oauthbearer.token.endpoint.url={url}", *lines)

    def oauth_client(self, issuer, role, *lines):
        return self.oauth(
            issuer.url,
            f"https.ca.location={self.certificates}/ca.pem",
            f"sasl.oauthbearer.client.id=berth-{role}",
            f"sasl.oauthbearer.client.secret={PASSWORD}",
            "sasl.oauthbearer.scope=kafka",
            *lines,
        )


@pytest.fixture
def issuer(certificates):
    with Issuer(certificates, PASSWORD) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, certificates):
    secured = Secured(tmp_path_factory.mktemp("secured"), certificates)
    with secured.broker:
        secured.provision(secured.printed("berth"))
        yield secured


async def test_each_way_to_log_in_works(cluster, certificates):
    for bus in (
        cluster.login("agent", "sasl.mechanism=PLAIN"),
        cluster.login("agent", "sasl.mechanism=SCRAM-SHA-256", "compression.type=zstd"),
        cluster.bus(
            "MUTUAL",
            "security.protocol=SSL",
            f"ssl.certificate.location={certificates}/berth-agent.pem",
            f"ssl.key.location={certificates}/locked.key",
            "ssl.key.password=key-secret",
        ),
    ):
        async with bus.open() as log:
            await log.publish({"nodes": [(None, b"logged in " * 20)]})
    async with cluster.admin.open() as log:
        assert (await values_of(log, "nodes")).count(b"logged in " * 20) == 3


def test_each_way_to_fail_is_one_line_that_says_why(berth, cluster, certificates):
    for bus, problem in (
        (cluster.login("agent", password="wrong secret"), "user name or the password"),
        (cluster.login("agent", "sasl.mechanism=PLAIN", password="secret"), "or the password"),
        (
            cluster.login("agent", f"ssl.truststore.location={certificates}/stranger/ca.pem"),
            "certificate that is not trusted",
        ),
        (cluster.bus("MUTUAL", "security.protocol=SSL"), "TLS"),
        (cluster.bus("LOGIN", "security.protocol=PLAINTEXT"), "check TLS and SASL"),
        (cluster.login("agent"), "does not allow this user to read berth.config"),
    ):
        result = berth.run("init", bus=bus, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
        assert problem in result.stderr
        assert "secret" not in result.stderr


async def test_each_way_to_get_an_oauth_token_works(cluster, certificates, issuer, tmp_path):
    (tmp_path / "token").write_text(token_for("berth-agent") + "\n")
    for bus in (
        cluster.oauth(f"file://{tmp_path}/token"),
        cluster.oauth_client(issuer, "agent", "sasl.oauthbearer.extensions=cluster=a,pool=b"),
        cluster.oauth(
            issuer.url,
            "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule "
            f'required clientId="berth-agent" clientSecret="{PASSWORD}" scope="kafka" '
            f'extension_cluster="a" ssl.truststore.location="{certificates}/ca.pem";',
        ),
    ):
        async with bus.open() as log:
            await log.publish({"nodes": [(None, b"bearer")]})
            with pytest.raises(LogError, match="does not allow this user to write"):
                await log.publish({"config": [(None, b"bearer")]})
    assert issuer.granted == 2
    async with cluster.admin.open() as log:
        assert (await values_of(log, "nodes")).count(b"bearer") == 3


async def test_a_leader_outlasts_its_tokens_and_its_logins(cluster, issuer):
    issuer.seconds, commits = 6, 0
    async with (
        cluster.oauth_client(issuer, "recorder").open() as log,
        log.follow(["recorder-state"]) as reader,
        log.lead("recorder") as writer,
    ):
        expired = time.time() + issuer.seconds
        while time.time() < expired + 1:
            await writer.commit({"recorder-state": [(b"renewed", None)]})
            await reader.poll(1, 0.1)
            commits += 1
    async with cluster.admin.open() as log:
        assert (await values_of(log, "recorder-state")).count(None) == commits


async def test_each_oauth_failure_says_why_and_whether_to_wait(cluster, issuer, tmp_path):
    async def failure(bus):
        with pytest.raises((LogError, LogUnavailable)) as raised:
            async with bus.open() as log:
                await log.publish({"nodes": [(None, b"refused")]})
        assert PASSWORD not in str(raised.value)
        return f"{raised.typename}: {raised.value}"

    def in_file(token):
        (tmp_path / "token").write_text(token)
        return cluster.oauth(f"file:{tmp_path}/token")

    for line, problem in (
        ("sasl.oauthbearer.client.secret=wrong", "refused the client's id, secret or scope"),
        ("sasl.oauthbearer.scope=mail", "refused the OAuth token"),
        ("https.ca.location=", "certificate that is not trusted"),
    ):
        bus = cluster.oauth_client(issuer, "agent", line)
        assert re.match(f"LogError: .*{problem}", await failure(bus))
    assert "refused the OAuth token" in await failure(in_file(token_for("berth-agent", seconds=-9)))
    assert "other than a token" in await failure(in_file(f"{PASSWORD}\x01user=admin"))
    assert "No such file" in await failure(cluster.oauth(f"file:{tmp_path}/missing"))
    issuer.is_down = True
    bus = cluster.oauth_client(issuer, "agent")
    assert re.match("LogUnavailable: .*HTTP 503", await failure(bus))


def test_a_service_with_a_wrong_password_stops_and_logs_no_secret(berth, cluster):
    bus = cluster.login("scheduler", "sasl.mechanism=PLAIN", password="wrong secret")
    result = berth.run("scheduler", "--log-level", "debug", bus=bus, check=False)
    assert result.returncode == 1
    assert "refused the user name or the password" in result.stderr
    assert "secret" not in result.stderr
    assert "Traceback" not in result.stderr


async def test_a_role_can_do_nothing_beyond_its_rights(cluster):
    async with cluster.login("tenant-red").open() as log:
        assert await log.ensure_topics() == []
        for topic in (
            "workloads.blue",
            "workloads",
            "config",
            "reports",
            "decisions",
            "replies.red",
        ):
            with pytest.raises(LogError, match=f"does not allow this user to write berth.{topic}"):
                await log.publish({topic: [(None, b"{}")]})
        for topic in ("decisions", "workloads.red", "replies", "replies.blue"):
            with pytest.raises(LogError, match=f"does not allow this user to read berth.{topic}"):
                async with log.follow([topic]) as reader:
                    await reader.poll(1, 60)
        with pytest.raises(LogError, match=r"to join the group berth\.scheduler"):
            async with log.lead("scheduler"):
                pytest.fail("A tenant became the scheduler.")
    async with cluster.login("producer").open() as log:
        with pytest.raises(LogError, match=r"does not allow this user to read berth\.replies\.red"):
            await log.spans("replies.red")
    async with cluster.login("viewer").open() as log:
        with pytest.raises(LogError, match="does not allow this user to write"):
            await log.publish({"decisions": [(None, b"{}")]})
    async with cluster.login("scheduler").open() as log:
        with pytest.raises(LogError, match=r"berth\.workloads\.green does not exist"):
            await log.ensure_topics(["workloads.green"])


async def test_an_executor_may_lead_its_own_roles_and_no_other(cluster):
    report = b'{"type": "workload.started", "id": "a", "attempt": 1}'
    async with cluster.login("executor").open() as log:
        await log.check_election("executor.nomad.east")
        async with log.lead("executor.nomad.east") as writer:
            await writer.commit({})
            await log.publish({"reports": [(b"a", report)]})
            assert await log.spans("admissions")
        with pytest.raises(LogError, match=r"to join the group berth\.scheduler"):
            await log.check_election("scheduler")


async def test_the_kubernetes_executor_may_also_submit_and_read_the_state(cluster):
    async with cluster.login("kubernetes").open() as log:
        async with log.lead("executor.kubernetes.east"):
            await log.publish(
                {"workloads": [(b"k8s", b'{"type": "workload.cancelled", "id": "k8s"}')]}
            )
            assert await log.spans("replies") and await log.spans("state")
        with pytest.raises(LogError, match="to join the group"):
            await log.check_election("executor.nomad.east")


@pytest.mark.slow
@pytest.mark.parametrize("language", ["python", "java"])
def test_an_example_downstream_logs_in_and_keeps_its_lease(berth, cluster, tmp_path, language):
    cluster.provision(cluster.printed(language))
    admin = cluster.admin._replace(pool=language)
    main = {"quotas": [{"flavor": "any", "nominal": {"cpu": 1}}], "leaseSeconds": 4}
    (config := tmp_path / "pool.json").write_text(json.dumps({"queues": {"main": main}}))
    berth.start("scheduler", "--config", config, bus=admin)
    servers = f"127.0.0.1:{cluster.ports['LOGIN']}"
    file = cluster.login("downstream", pool=language).kafka_config
    if language == "java":
        class_path = compile_java(ROOT / "examples/Downstream.java", tmp_path)
        command = ["java", "-cp", class_path, "Downstream", servers, language, "main"]
    else:
        command = [sys.executable, ROOT / "examples/kafka_downstream.py", servers, language]
        file.write_text(
            "# librdkafka's names\nsecurity.protocol = SASL_SSL\nsasl.mechanisms=SCRAM-SHA-512\n"
            f"ssl.ca.location={cluster.certificates}/ca.pem\n"
            f"sasl.username={language}-downstream\nsasl.password={PASSWORD}\n"
        )
    berth.spawn(command, env=os.environ | {"BERTH_KAFKA_CONFIG": str(file)}, cwd=tmp_path)

    # A run that outlasts its lease ends only if that is renewed.
    with BlockingClient(admin.address, language) as client:
        work = client.submit(queue="main", requests={"cpu": 1}, payload={"seconds": 5})
        assert client.wait(work, timeout=120).succeeded
    admission = [d for d in read_topic(admin, "decisions") if d["type"] == "workload.admitted"][-1]
    last = read_topic(admin, "reports")[-1]
    assert (last["type"], last["admissionSeq"]) == ("workload.completed", admission["seq"])


@pytest.mark.slow
def test_the_pipeline_runs_and_tenants_cannot_touch_each_other(berth, cluster, tmp_path):
    def run(role, *arguments, **options):
        return berth.run(*arguments, bus=cluster.login(role), **options)

    def publish_as_red(event):
        async def publish():
            async with cluster.login("tenant-red").open() as log:
                await log.publish({"workloads.red": [(None, json.dumps(event).encode())]})

        asyncio.run(publish())

    def lives():
        output = run("viewer", "watch", "--from-start", "--no-follow", "--json").stdout
        found = {}
        for decision in map(json.loads, output.splitlines()):
            found.setdefault(decision.get("id"), []).append(decision["type"].split(".")[1])
        return found

    services = [berth.start(role, bus=cluster.login(role)) for role in ("scheduler", "recorder")]
    agent = ("agent", "--run", "--work-dir", tmp_path, "--capacity", "cpu=8")
    services.append(berth.start(*agent, bus=cluster.login("agent-run")))
    run("operator", "apply", "-", "--timeout", 60, input=CONFIG)

    blue = ("submit", "--tenant", "blue", "--queue", "blue", "--id", "job")
    run("tenant-blue", *blue, "--", sys.executable, "-c", "import time; time.sleep(300)")
    wait_until(lambda: "admitted" in lives().get("blue/job", ()))

    assert run("tenant-red", *blue, check=False).returncode == 1
    assert run("tenant-red", "cancel", "--tenant", "blue", "job", check=False).returncode == 1
    submitted = {"type": "workload.submitted", "requests": {"cpu": 1}}
    publish_as_red({"type": "workload.cancelled", "id": "blue/job"})
    publish_as_red(submitted | {"id": "blue/next", "queue": "blue"})
    publish_as_red(submitted | {"id": "red/intruder", "queue": "blue"})
    publish_as_red(submitted | {"id": "red/own", "queue": "red"})
    run("producer", "cancel", "blue/job", check=False)
    run("producer", "submit", "--queue", "open", "--id", "plain", "--wait", "--", "true")
    run("producer", "wait", run("producer", "retry", "plain").stdout.strip())
    stray = ("submit", "--tenant", "red", "--queue", "blue")
    wait_until(lambda: "of tenant blue" in run("tenant-red", *stray, check=False).stderr)

    wait_until(lambda: "admitted" in lives().get("red/own", ()))
    found = lives()
    assert found["blue/job"] == ["queued", "admitted"]
    assert found["red/intruder"] == ["rejected"]
    assert "queued" not in found.get("blue/next", ())
    assert found["plain"] == ["queued", "admitted", "finished"]

    run("tenant-blue", "cancel", "--tenant", "blue", "job")
    wait_until(lambda: lives()["blue/job"][-1] == "finished")

    async def summaries():
        async with cluster.login("viewer").open() as log:
            return await values_of(log, "summaries")

    wait_until(lambda: asyncio.run(summaries()))
    assert "blue" in run("viewer", "queues").stdout
    run("viewer", "report", "--out", tmp_path / "report")
    run("operator", "replay")
    for command in (["workloads"], ["nodes"], ["rounds"], ["why", "red/own"], ["config", "get"]):
        run("viewer", *command)

    with Mosquitto(tmp_path / "mosquitto") as mosquitto:
        bridge = ("bridge", "--mqtt", mosquitto.url)
        services.append(start_service(berth, *bridge, bus=cluster.login("bridge")))
        node = mosquitto.peer("berth/nodes/edge/decisions")
        stats = {"type": "node.stats", "node": "edge", "capacity": {"cpu": 64}}
        node.publish("berth/nodes/edge/stats", b"not JSON", stats)
        run("producer", "submit", "--queue", "open", "--id", "remote", "--cpu", 32)
        node.next(lambda decision: decision["id"] == "remote")
        done = {"type": "workload.completed", "id": "remote", "attempt": 1}
        node.publish("berth/nodes/edge/reports", done)
        node.next(lambda decision: decision["type"] == "workload.finished")
        wait_for_messages(cluster.login("operator"), "invalid", offset=-1)
        run("operator", "cordon", "edge")
    assert [service.poll() for service in services] == [None] * 4
    assert not [service for service in services if PASSWORD in service.output()]


def test_a_server_needs_no_more_than_its_role(berth, cluster, tmp_path):
    cluster.provision(cluster.printed("served"))

    def login(role):
        return cluster.login(role, pool="served")

    berth.start("scheduler", bus=login("scheduler"))
    agent = berth.start("agent", "--run", "--work-dir", tmp_path, bus=login("agent-run"))
    server = Server(berth, login("server"))
    server.configure({"queues": {"q": {}}, "settings": {"placement": "Pack"}})
    job = {"id": "a", "queue": "q", "requests": {"cpu": 0.1}, "payload": shell("echo hello")}
    assert server.ask("ada", "POST", "/workloads", job).status < 300
    assert berth.run("logs", "--follow", "a", env=server.env("ada")).stdout == "hello\n"
    for path in "/workloads/a", "/workloads/a/history", "/workloads", "/pool", "/nodes", "/config":
        assert server.call("ada", "GET", path).status == 200, path
    assert server.ask(None, "POST", "/nodes/spare/cordon", {}).status == 200
    assert "does not allow" not in server.process.output() + agent.output()

    async def read_others_output():
        async with login("agent-run").open() as log, log.follow(["output"]) as reader:
            await reader.poll(1, 60)

    with pytest.raises(LogError, match=r"does not allow this user to read served\.output"):
        asyncio.run(read_others_output())


@pytest.mark.slow
def test_agents_and_bridges_with_the_acls_of_0_1_work_and_warn(berth, cluster, tmp_path):
    text = Path(__file__).with_name("init-0.1.jsonl").read_text()
    released = list(map(json.loads, re.sub(r"\bold\b", "aged", text).splitlines()))
    cluster.provision(released)
    admin = cluster.admin._replace(pool="aged")

    def start(role, *arguments):
        return berth.start(*arguments, bus=cluster.login(role, pool="aged"))

    with Mosquitto(tmp_path / "mosquitto") as mosquitto:
        start("scheduler", "scheduler")
        sized = ("--run", "--capacity", "cpu=1")
        services = [
            start("agent-run", "agent", *sized, "--node", "near"),
            start("bridge", "bridge", "--mqtt", mosquitto.url),
        ]
        berth.start("agent", *sized, "--node", "far", "--mqtt", mosquitto.url, "--pool", "aged")
        for service in services:
            service.wait_for("`berth init --print` shows")
        berth.run("apply", "-", "--timeout", 60, input=CONFIG, bus=admin)
        job = ("-q", "open", "--id", "a", "--nodes", 2, "--wait", "sh", "-c", "echo $RANK")
        berth.run("submit", *job, bus=admin)

        topics = {record["name"] for record in released if record["type"] == "topic"}
        printed = cluster.printed("aged")
        cluster.provision([r for r in printed if r["type"] == "acl" or r["name"] not in topics])
        for service in services:
            service.wait_for("output can be read from other machines")
            assert service.output().count("output cannot be read") == 1
        assert berth.run("logs", "a", "--work-dir", tmp_path, bus=admin).stdout == "0\n1\n"


async def test_a_pool_that_berth_0_1_set_up_decides_and_says_what_it_lacks(cluster, caplog):
    """The sample is what that release's `berth init --print --json` gave for the pool `old`."""
    lines = Path(__file__).with_name("init-0.1.jsonl").read_text().splitlines()
    released = list(map(json.loads, lines))
    await asyncio.to_thread(cluster.provision, released)
    admin = cluster.admin._replace(pool="old")

    def warnings(text):
        return [record for record in caplog.records if text in record.getMessage()]

    async def ask(id, tenant=None):
        topic = f"workloads.{tenant}" if tenant else "workloads"
        await pool.send(submitted(id, requestId=id), topic=topic)
        await pool.wait_for(f"admitted {id}")

    async def is_answered(bus, topic, tenant=None):
        await ask(f"{tenant or 'plain'}/{next(numbers)}", tenant)
        async with bus.open() as log:
            return await values_of(log, topic)

    async with Pool.on(admin) as pool:
        pool.bus, numbers = cluster.login("scheduler", pool="old"), count()
        pool.start()
        await pool.send(config(main=queue(9999), red=queue(1, tenant="red")) | {"requestId": "r"})
        assert (await pool.wait_for("accepted config"))["requestId"] == "r"
        await ask("first")
        await ask("red/first", "red")
        await ask("blue/first", "blue")
        assert len(await pool.latest("admissions")) == 3
        for option in "", " --tenant red", " --tenant blue":
            assert len(warnings(f"`berth init --print{option}` shows")) == 1
        await pool.wait_until(pool.metrics, lambda s: total(s, "berth_dropped_answers_total") == 4)

        # The same leader takes up what an administrator adds.
        topics = {record["name"] for record in released if record["type"] == "topic"}
        printed = cluster.printed("old")
        added = [r for r in printed if r["type"] == "acl" or r["name"] not in topics]
        await asyncio.to_thread(cluster.provision, added)
        producer, red = (cluster.login(role, pool="old") for role in ("producer", "tenant-red"))
        await eventually(lambda: is_answered(producer, "replies"))
        await eventually(lambda: is_answered(red, "replies.red", "red"))
        assert total(await pool.metrics(), "berth_leader_changes_total") == 1

        # It can still see a topic that it may no longer write, and cannot make a deleted one.
        write = AclBindingFilter("topic", "old.replies.", "prefixed", None, None, "write", "allow")
        await asyncio.to_thread(administer, admin, "delete_acls", [write])

        async def is_warned_again():
            await ask(f"red/{next(numbers)}", "red")
            return len(warnings("--tenant red")) > 1

        await eventually(is_warned_again)
        await delete(Pool(admin, pool.log), "replies")
        await ask("last")
        assert "does not exist" in warnings("--print` shows")[-1].fields["cause"]
    caplog.clear()
