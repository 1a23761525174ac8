"""A real Kubernetes control plane on loopback, and a stand-in for the kubelet that it lacks."""

import json
import secrets
import ssl
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests.integrations.programs import program
from tests.support.processes import ROOT, Background, free_port, wait_until

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MANIFESTS = ROOT / "deploy" / "kubernetes"

_CLUSTER_WIDE = ("Namespace", "Cluster", "Validating", "PriorityClass", "RuntimeClass", "Node")


def job(name, queue, *, pods=1, requests=None, labels=(), annotations=(), pod=(), **spec):
    """The manifest of a suspended Job in `queue`."""
    container = {"name": "main", "image": "none", "resources": {"limits": requests or {"cpu": 1}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container], **dict(pod)}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name,
            "labels": {QUEUE_LABEL: queue, **dict(labels)},
            "annotations": dict(annotations),
        },
        "spec": {"suspend": True, "parallelism": pods, "completions": pods, "template": template}
        | spec,
    }


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class ControlPlane:
    """etcd, the API server, and the controllers of Jobs, garbage and TTLs.

    `kubeconfig` is the executor's, with the rights in deploy/kubernetes/rbac.yaml and no others.
    """

    def __init__(self, directory):
        self.directory = Path(directory)
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = self.directory / "certs" / "apiserver.crt"
        self.admin_token = secrets.token_hex(16)
        self.kubeconfig = self.directory / "executor.kubeconfig"
        self._etcd = f"http://127.0.0.1:{free_port()}"
        self._running = {}
        self._opener = None

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._running)):
            self._kill(name)

    def _start(self):
        key = ["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "sa.key"]
        subprocess.run(key, cwd=self.directory, check=True)
        (self.directory / "tokens.csv").write_text(f"{self.admin_token},admin,1,system:masters\n")
        peer = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            data_dir="etcd",
            listen_client_urls=self._etcd,
            advertise_client_urls=self._etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        self.start_api_server()
        self._spawn(
            "kube-controller-manager",
            kubeconfig=self.write_kubeconfig(self.directory / "admin.kubeconfig", self.admin_token),
            leader_elect="false",
            secure_port=0,
            controllers="job,garbagecollector,ttl-after-finished",
            kube_api_qps=500,
            kube_api_burst=500,
        )
        self.apply(MANIFESTS / "rbac.yaml")
        self.write_kubeconfig(self.kubeconfig, self.token("berth", "berth-executor"))

    def start_api_server(self):
        server = self._spawn(
            "kube-apiserver",
            etcd_servers=self._etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            cert_dir="certs",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_cluster_ip_range="10.0.0.0/24",
            service_account_issuer=self.url,
            service_account_key_file="sa.key",
            service_account_signing_key_file="sa.key",
            disable_admission_plugins="ServiceAccount",
        )
        server.wait_for("Serving securely", 240)
        trust = ssl.create_default_context(cafile=self.authority)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )

        def is_ready():
            assert server.poll() is None, server.output()[-4000:]
            with suppress(OSError, Refusal):
                return self._send("GET", "/readyz") and self.call(
                    "GET", "/api/v1/namespaces/default"
                )

        wait_until(is_ready, 240, "the API server", interval=0.5)

    def stop_api_server(self):
        self._kill("kube-apiserver")

    @contextmanager
    def scheduling(self):
        """With the real kube-scheduler."""
        admin = self.directory / "admin.kubeconfig"
        self._spawn("kube-scheduler", kubeconfig=admin, leader_elect="false", secure_port=0)
        try:
            yield
        finally:
            self._kill("kube-scheduler")

    def add_node(self, name, labels, allocatable):
        """Ready, as a kubelet and the node controller would leave it."""
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": allocatable, "allocatable": allocatable, "conditions": ready}
        metadata = {"name": name, "labels": labels}
        self.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        self.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    def _spawn(self, name, **flags):
        command = [
            program("kubernetes", name),
            *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items()),
        ]
        log = self.directory / f"{name}.log"
        log.unlink(missing_ok=True)
        self._running[name] = Background(command, log, cwd=self.directory)
        return self._running[name]

    def _kill(self, name):
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def token(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]

    def write_kubeconfig(self, path, token, url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.authority)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path.write_text(json.dumps(document))
        return path

    def call(self, method, path, body=None, **query):
        """A request as the administrator. PATCH takes a merge patch."""
        return json.loads(self._send(method, f"{path}?{urllib.parse.urlencode(query)}", body))

    def _send(self, method, path, body=None):
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.admin_token}", "Content-Type": content}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=60) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            with error:
                raise Refusal(error.code, error.read().decode()) from None

    def create(self, manifest, namespace="default", **query):
        return self.call("POST", _collection(manifest, namespace), manifest, **query)

    def delete(self, manifest, namespace="default"):
        self.call("DELETE", f"{_collection(manifest, namespace)}/{manifest['metadata']['name']}")

    def apply(self, path, **query):
        return [self.create(each, **query) for each in yaml.safe_load_all(path.read_text()) if each]

    def namespace(self, name=None):
        name = name or f"test-{secrets.token_hex(4)}"
        if name != "default":
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return Namespace(self, name)


def _collection(manifest, namespace):
    version, kind = manifest["apiVersion"], manifest["kind"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    if not kind.startswith(_CLUSTER_WIDE):
        root += f"/namespaces/{manifest['metadata'].get('namespace', namespace)}"
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + "e" * kind.endswith("s") + "s"
    return f"{root}/{plural.lower()}"


class Namespace:
    """What a user does to Jobs, and what a kubelet would do to their pods."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.jobs_path = f"/apis/batch/v1/namespaces/{name}/jobs"
        self._pods = f"/api/v1/namespaces/{name}/pods"

    def create(self, manifest):
        return self.cluster.create(manifest, self.name)

    def jobs(self):
        items = self.cluster.call("GET", self.jobs_path)["items"]
        return {each["metadata"]["name"]: each for each in items}

    def job(self, name):
        return self.cluster.call("GET", f"{self.jobs_path}/{name}")

    def patch(self, name, patch):
        return self.cluster.call("PATCH", f"{self.jobs_path}/{name}", patch)

    def delete(self, name):
        """As kubectl does it."""
        self.cluster.call("DELETE", f"{self.jobs_path}/{name}", propagationPolicy="Background")

    def clear(self):
        for name in self.jobs():
            with suppress(Refusal):
                self.patch(name, {"metadata": {"finalizers": None, "labels": {QUEUE_LABEL: None}}})
                self.delete(name)
        self.cluster.call("DELETE", self._pods, gracePeriodSeconds=0)

    def events(self, name):
        path = f"/api/v1/namespaces/{self.name}/events"
        return self.cluster.call("GET", path, fieldSelector=f"involvedObject.name={name}")["items"]

    def pods(self, name=None):
        """Those of one Job, or of all, that have not ended."""
        return self.cluster.call(
            "GET",
            self._pods,
            labelSelector=f"job-name={name}" if name else "",
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
        )["items"]

    def start_pod(self, pod):
        """On a node, a deleted pod stays until `end_pod`."""
        name = pod["metadata"]["name"]
        if not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "node"}}
            self.cluster.call("POST", f"{self._pods}/{name}/binding", binding)
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.cluster.call("PATCH", f"{self._pods}/{name}/status", {"status": status})

    def finish(self, name, exit_code=0, reason=None):
        """End a Job's pods, whether they run or were told to stop."""
        for pod in self.pods(name):
            self.end_pod(pod, exit_code, reason)

    def end_pod(self, pod, exit_code=0, reason=None):
        path = f"{self._pods}/{pod['metadata']['name']}"
        ended = {"exitCode": exit_code, "reason": reason or ("Error" if exit_code else "Completed")}
        status = {
            "phase": "Failed" if exit_code else "Succeeded",
            "conditions": [{"type": "Ready", "status": "False"}],
            "containerStatuses": [
                {"name": each["name"], "image": each["image"], "state": {"terminated": ended}}
                for each in pod["spec"]["containers"]
            ],
        }
        now = self.cluster.call("PATCH", f"{path}/status", {"status": status})
        if "deletionTimestamp" in now["metadata"]:
            with suppress(Refusal):
                self.cluster.call("DELETE", path, gracePeriodSeconds=0)


class Kubelet:
    """Starts a namespace's pods as they come, and ends those that are deleted. It runs nothing."""

    def __init__(self, namespace):
        self.namespace = namespace
        # The pods that it has started, by Job.
        self.starts = Counter()
        # The Jobs whose pods do not start, and those whose pods do not stop.
        self.stuck, self.stubborn = set(), set()
        # Otherwise it waits for kube-scheduler.
        self.binds = True
        self._seen = set()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()

    def running(self, name):
        return [pod for pod in self.namespace.pods(name) if pod["status"]["phase"] == "Running"]

    def _run(self):
        while not self._over.wait(0.15):
            with suppress(Refusal, OSError):  # A pod may go, and a test may stop the server.
                for pod in self.namespace.pods():
                    self._tend(pod)

    def _tend(self, pod):
        name, uid = pod["metadata"]["labels"]["job-name"], pod["metadata"]["uid"]
        if "deletionTimestamp" in pod["metadata"]:
            if name not in self.stubborn:
                self.namespace.end_pod(pod, 143)
        elif not (self.binds or pod["spec"].get("nodeName")):
            return
        elif pod["status"]["phase"] == "Pending" and name not in self.stuck:
            self.starts[name] += uid not in self._seen
            self._seen.add(uid)
            self.namespace.start_pod(pod)
