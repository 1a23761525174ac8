"""A real `berth server` with a scheduler, and callers of it."""

import grp
import http.client
import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from tests.support.processes import wait_until


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)


def other_accounts(count):
    """Accounts that this machine has anyway, each with a group of its own name."""
    if os.geteuid() != 0:
        pytest.skip("Only root can connect as another account.")
    groups = {group.gr_gid: group.gr_name for group in grp.getgrall()}
    found = [a for a in pwd.getpwall() if a.pw_uid and groups.get(a.pw_gid) == a.pw_name]
    return [account.pw_name for account in found[:count]]


def _connect_as(account, sock, path):
    """The kernel notes the account of the process that calls `connect`."""
    uid = pwd.getpwnam(account).pw_uid
    subprocess.run(["true"], preexec_fn=lambda: (os.setuid(uid), sock.connect(path)), check=True)


def connect(address, timeout=60, account=None, **tls):
    if address.startswith("unix:"):
        connection = http.client.HTTPConnection("localhost", timeout=timeout)
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        if account:
            _connect_as(account, connection.sock, address.removeprefix("unix:"))
        else:
            connection.sock.connect(address.removeprefix("unix:"))
        return connection
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    return kind(urlsplit(address).netloc, timeout=timeout, **tls)


def send(address, method, path, body=None, *, token=None, headers=None, **how):
    """`path` comes after /api/v1, unless it starts with /api/ or is the page's."""
    if not re.match(r"/api/|/$|/metrics|/readyz|/[\w-]+\.(js|css)$", path):
        path = f"/api/v1{path}"
    headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection = connect(address, **how)
    try:
        connection.request(method, path, data, headers)
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


class Server:
    """`command` may be "up". Over `socket`, the test's own account is an admin."""

    def __init__(self, berth, bus, *options, command="server", **process):
        self.bus = bus
        # pytest's directories are closed to other accounts, and too long for a socket.
        directory = Path(tempfile.mkdtemp(prefix="berth-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        directory.chmod(0o755)
        path = directory / "api.sock"
        self.socket = f"unix:{path}"
        arguments = (command, "--http", "0", "--socket", path, *options)
        self.process = berth.start(*arguments, bus=bus, **process)
        self.process.wait_for(self.socket)
        self.url = re.search(r"https?://127.0.0.1:\d+", self.process.output())[0]
        wait_until(lambda: send(self.socket, "GET", "/readyz").status == 200)
        self._tokens = {}

    def token(self, user, *groups):
        if (user, groups) not in self._tokens:
            reply = self.admin("POST", "/tokens", {"user": user, "groups": groups})
            self._tokens[user, groups] = reply.json["token"]
        return self._tokens[user, groups]

    def env(self, user):
        """For a command that goes through the server as this user."""
        return {"BERTH_SERVER": self.url, "BERTH_TOKEN": self.token(user)}

    def admin(self, method, path, body=None):
        return send(self.socket, method, path, body)

    def call(self, user, method, path, body=None, **options):
        """With None for `user`, there is no token."""
        return send(self.url, method, path, body, token=user and self.token(user), **options)

    def ask(self, user, method, path, body=None):
        """As `call`, but it sends a request again until a scheduler has answered."""

        def answered():
            reply = self.call(user, method, path, body) if user else self.admin(method, path, body)
            return reply.status != 202 and reply

        return wait_until(answered)

    def configure(self, config):
        reply = self.ask(None, "PUT", "/config", {"config": config})
        assert reply.status == 200, reply.data
