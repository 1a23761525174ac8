"""Whatever bytes a stored topic holds, the reader names the topic."""

import pytest

from berth.log.base import LogError
from berth.store import load_engine
from berth.store.journal import read_journal

VAST = b"1e99999999999999999999999"
FACTS = [
    b'{"counters":[],"nodes":{"n":["n",true,{"cpu":%b}]}}' % VAST,
    b'{"counters":[],"nodes":{"\xff":null}}',
    b'{"counters":[],"unknown":%b}' % (b"[" * 200_000),
]
each_fault = pytest.mark.parametrize("facts", FACTS, ids=["exponent", "utf-8", "nesting"])


@each_fault
async def test_unreadable_state_is_called_damaged(embedded_bus, facts):
    head = b'{"v":1,"changes":{"end":1}}'
    async with embedded_bus.open() as log:
        await log.publish({"state": [(b"change:0", facts + b"\n"), (b"head", head)]})
        with pytest.raises(LogError, match=r"\.state is damaged"):
            await load_engine(log)


@each_fault
async def test_an_unreadable_journal_is_called_damaged(embedded_bus, facts):
    snapshot = b'{"v":1,"afterStep":0,"part":0,"parts":1,"facts":%b}\n' % facts
    async with embedded_bus.open() as log:
        await log.publish({"journal": [(b"snapshot", snapshot)]})
        with pytest.raises(LogError, match=r"\.journal is damaged"):
            await anext(read_journal(log))
