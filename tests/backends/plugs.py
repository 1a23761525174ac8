"""A plug for any back end that runs commands on this machine."""

from tests.backends.contract import Plug
from tests.client.support import is_alive, words

# It notes its process id, and ends with the code that the test writes. Or when the test is gone.
_SCRIPT = """
echo $$ >> "$0.starts"
while [ ! -s "$0.end" ] && [ ! -e "$1" ]; do sleep 0.1; done
exit $(cat "$0.end")
"""


class CommandPlug(Plug):
    def __init__(self, pool, directory):
        self.pool, self.directory = pool, directory

    def command(self, name):
        return ["/bin/sh", "-c", _SCRIPT, str(self.directory / name), str(self.directory / "over")]

    def close(self):
        (self.directory / "over").touch()

    async def submit(self, name, **fields):
        pods = {"requests": {"cpu": 1}} | fields.pop("pods", {})
        event = {"type": "workload.submitted", "id": name, "queue": "main", "podSets": [pods]}
        await self.pool.send(event | {"payload": {"command": self.command(name)}} | fields)
        return name

    async def starts(self, name):
        return len(words(self.directory / f"{name}.starts"))

    async def is_running(self, name):
        return any(map(is_alive, words(self.directory / f"{name}.starts")))

    async def finish(self, name, exit_code):
        (self.directory / f"{name}.end").write_text(str(exit_code))
