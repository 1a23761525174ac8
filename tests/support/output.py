"""Asks a node for output with plain JSON, and holds its answers to their schema."""

import asyncio
import base64
import json
import uuid
from contextlib import asynccontextmanager

from jsonschema import Draft7Validator

from tests.support.processes import ROOT

ANSWER = Draft7Validator(json.loads((ROOT / "schemas/output.read.json").read_text()))


class Asker:
    def __init__(self, log, node):
        self._log, self._node = log, node
        self.answers = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, log, node):
        """Once the node's agent is listening."""
        asker = cls(log, node)
        collecting = asyncio.create_task(asker._collect())
        try:
            await asker.ask({"id": "none", "seq": 0, "attempt": 1})
            yield asker
        finally:
            collecting.cancel()
            await asyncio.wait([collecting])

    @staticmethod
    def request(admission, **fields):
        request = {"type": "output.requested", "requestId": uuid.uuid4().hex, "node": "n1"}
        request |= {"id": admission["id"], "attempt": admission["attempt"]}
        return json.dumps(request | {"admissionSeq": admission["seq"]} | fields).encode()

    async def ask(self, admission, **fields):
        """It asks again while there is no answer, as any reader must."""
        id = uuid.uuid4().hex
        request = self.request(admission, **{"requestId": id, "node": self._node} | fields)
        async with asyncio.timeout(90):
            while id not in self.answers:
                await self._log.publish({"output-requests": [(self._node.encode(), request)]})
                for _ in range(50):
                    if id not in self.answers:
                        await asyncio.sleep(0.01)
        ANSWER.validate(answer := self.answers[id])
        return answer | {"data": base64.b64decode(answer.get("data", ""))}

    async def _collect(self):
        async with self._log.follow(["output"]) as reader:
            while True:
                for record in await reader.poll(1000, 1):
                    self.answers.setdefault(record.key.decode(), json.loads(record.value))
