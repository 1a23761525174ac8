"""A real Nomad on loopback: a server and a client in one process, which dials nothing else."""

import json
import os
import shutil
import ssl
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.integrations.programs import program
from tests.support.processes import Background, free_port, wait_until

_NOBODY = 65534
_CONFIG = """
bind_addr = "127.0.0.1"
advertise {{ http = "127.0.0.1"  rpc = "127.0.0.1"  serf = "127.0.0.1" }}
data_dir = "{directory}/data"
log_level = "WARN"
disable_update_check = true
disable_anonymous_signature = true
ports {{ http = {http}  rpc = {rpc}  serf = {serf} }}
consul {{ auto_advertise = false  server_auto_join = false  client_auto_join = false }}
server {{ enabled = true  bootstrap_expect = 1  min_heartbeat_ttl = "5m" }}
client {{
  enabled = true
  network_interface = "lo"
  cpu_total_compute = {mhz}
  memory_total_mb = 8192
  max_kill_timeout = "1h"
  gc_max_allocs = 5000
  gc_disk_usage_threshold = 99
  gc_inode_usage_threshold = 99
  meta {{ rack = "r1"  odd = "${{node.class}}" }}
  options {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "raw_exec"
  }}
}}
plugin "raw_exec" {{ config {{ enabled = true }} }}
"""
_SECURITY = """
acl { enabled = true }
tls {
  http = true
  rpc = true
  verify_https_client = true
  ca_file = "nomad-agent-ca.pem"
  cert_file = "global-server-nomad.pem"
  key_file = "global-server-nomad-key.pem"
}
"""


class NomadAgent:
    """A `secure` one has TLS and ACLs, and keeps its state on disk through a restart."""

    MHZ = 16_000

    def __init__(self, directory, secure):
        self.directory, self._secure = directory, secure
        # Root would make cgroups. And nobody else may reach a program under root's home.
        self._as = {} if os.geteuid() else {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
        self.binary = shutil.copy(program("nomad", "nomad"), directory)
        ports = {name: free_port() for name in ("http", "rpc", "serf")}
        config = _CONFIG.format(directory=directory, mhz=self.MHZ, **ports)
        (directory / "nomad.hcl").write_text(config + _SECURITY * secure)
        self.url = f"http{'s' * secure}://127.0.0.1:{ports['http']}"
        # What a client of it needs.
        self.environment = {"NOMAD_ADDR": self.url}
        self._tls = self.process = None
        if secure:
            self._make_certificates()

    @classmethod
    @contextmanager
    def running(cls, secure=False):
        with tempfile.TemporaryDirectory(prefix="berth-nomad-") as name:
            Path(name).chmod(0o777)
            agent = cls(Path(name), secure)
            try:
                agent.start()
                yield agent
            finally:
                agent.close()

    def start(self):
        self.process = Background(
            [self.binary, "agent", *["-dev"] * (not self._secure), "-config=nomad.hcl"],
            self.directory / "nomad.log",
            **self._options(),
        )
        wait_until(self._is_ready, 120, "Nomad to be ready", interval=0.2)

    def kill(self):
        """Its tasks go on."""
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process:
            self.kill()
        for helper in psutil.process_iter(["exe"]):  # Those that it started, from its own copy.
            if helper.info["exe"] == self.binary:
                with suppress(psutil.NoSuchProcess):
                    for each in [*helper.children(recursive=True), helper]:
                        each.kill()

    def scratch(self):
        """A new directory that its tasks can write."""
        path = Path(tempfile.mkdtemp(dir=self.directory))
        path.chmod(0o777)
        return path

    def call(self, method, path, body=None):
        token = {"X-Nomad-Token": self.environment.get("NOMAD_TOKEN", "")}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/v1/{path}", data, token, method=method)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        with urllib.request.build_opener(*handlers).open(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def command(self, *args):
        options = self._options()
        options["env"] |= self.environment
        done = subprocess.run([self.binary, *args], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _options(self):
        home = str(self.directory)
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": home, "TMPDIR": home}
        return {"cwd": home, "env": env | {"CHECKPOINT_DISABLE": "1"}, **self._as}

    def _is_ready(self):
        assert self.process.poll() is None, self.process.output()
        with suppress(OSError):
            if self._secure and "NOMAD_TOKEN" not in self.environment:
                self.environment["NOMAD_TOKEN"] = self.call("PUT", "acl/bootstrap")["SecretID"]
            return any(node["Status"] == "ready" for node in self.call("GET", "nodes"))

    def _make_certificates(self):
        self.command("tls", "ca", "create")
        self.command("tls", "cert", "create", "-server")
        self.command("tls", "cert", "create", "-cli")
        names = "nomad-agent-ca", "global-cli-nomad", "global-cli-nomad-key"
        authority, certificate, key = (f"{self.directory}/{name}.pem" for name in names)
        self.environment |= {"NOMAD_CACERT": authority, "NOMAD_CLIENT_CERT": certificate}
        self.environment["NOMAD_CLIENT_KEY"] = key
        self._tls = ssl.create_default_context(cafile=authority)
        self._tls.load_cert_chain(certificate, key)
