"""Whatever bytes a stored topic holds, the reader names the topic."""

import pytest

from berth.log.base import LogError
from berth.store.documents import STORED_VERSION
from berth.store.journal import read_journal
from berth.store.state import Head, Saved

VAST = b"1e99999999999999999999999"
FACTS = [
    b'{"counters":[],"nodes":{"n":["n",true,{"cpu":%b}]}}' % VAST,
    b'{"counters":[],"nodes":{"\xff":null}}',
    b'{"counters":[],"unknown":%b}' % (b"[" * 200_000),
]
each_fault = pytest.mark.parametrize("facts", FACTS, ids=["exponent", "utf-8", "nesting"])


@each_fault
def test_unreadable_state_is_called_damaged(facts):
    with pytest.raises(LogError, match=r"pool\.state is damaged"):
        Saved("pool.state", Head(STORED_VERSION), [facts + b"\n"]).engine()


@each_fault
async def test_an_unreadable_journal_is_called_damaged(embedded_bus, facts):
    snapshot = b'{"v":1,"afterStep":0,"part":0,"parts":1,"facts":%b}\n' % facts
    async with embedded_bus.open() as log:
        await log.publish({"journal": [(b"snapshot", snapshot)]})
        with pytest.raises(LogError, match=r"\.journal is damaged"):
            await anext(read_journal(log))
