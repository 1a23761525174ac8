"""How far Berth reaches into aiokafka, and that it leaves it as it was."""

import ast
import hashlib
import importlib
import subprocess
import sys
from pathlib import Path

import berth
from berth.log.kafka import internals

DOCUMENTED = {"aiokafka", "aiokafka.abc", "aiokafka.errors"}
# The modules that `internals` imports, and those whose ways `producer` works around. After an
# upgrade, read what changed in each that fails here, run `scripts/chaos`, and only then renew it.
REVIEWED = {
    "aiokafka.client": "87089b71f8d1",
    "aiokafka.codec": "c48f6f38ff4c",
    "aiokafka.conn": "bf70018deff7",
    "aiokafka.partitioner": "82799e848db9",
    "aiokafka.producer.message_accumulator": "8c0aa6f2096c",
    "aiokafka.producer.producer": "ff386e42465d",
    "aiokafka.producer.sender": "e5b7fbdb7379",
    "aiokafka.protocol.admin": "18f839a4fd4b",
    "aiokafka.protocol.api": "ddbe3514ee48",
    "aiokafka.protocol.coordination": "b9715ce773f3",
    "aiokafka.protocol.fetch": "c21ba3a9dd8f",
    "aiokafka.protocol.group": "7272c968de96",
    "aiokafka.protocol.metadata": "e51ef8fd84f0",
    "aiokafka.protocol.offset": "8ce50d884355",
    "aiokafka.protocol.transaction": "9ebe7da2408a",
    "aiokafka.protocol.types": "9178e10a9f5f",
    "aiokafka.record.default_records": "81e9ddec4814",
    "aiokafka.record.util": "776b752f60d7",
}

A_PROGRAM_WITH_ITS_OWN_CLIENT = """
import asyncio, logging, sys
import aiokafka

def members():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("aiokafka"):
            found[name, "level"] = logging.getLogger(name).getEffectiveLevel()
            for owner in [module, *(v for v in vars(module).values() if isinstance(v, type))]:
                found |= {(owner, key): value for key, value in vars(owner).items()}
    return found

async def main(address, pool):
    logged = []
    handler = logging.Handler()
    handler.emit = lambda record: record.name.startswith("aiokafka") and logged.append(record)
    logging.basicConfig(level="DEBUG", handlers=[handler])
    before = members()

    from berth.log import Bus

    async with Bus(address, pool).open() as log, log.lead("scheduler") as writer:
        await log.publish({"nodes": [(None, b"x")]})
        await writer.commit({"decisions": [(None, b"x")]})
        assert [records async for records in log.read("nodes")]
        assert not logged, logged
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=address.partition("//")[2]):
            assert logged
        after = members()
    changed = [key[1] for key in before if after[key] is not before[key]]
    assert changed == ["_PRODUCER_CLIENT_ID_SEQUENCE"], changed  # aiokafka counts its producers.

asyncio.run(main(*sys.argv[1:]))
"""


def imports_of(file):
    names = set()
    for node in ast.walk(ast.parse(Path(file).read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module or "")
    return {name for name in names if name.startswith("aiokafka")}


def digest(module):
    source = Path(importlib.import_module(module).__file__).read_bytes()
    return hashlib.sha256(source).hexdigest()[:12]


def test_one_module_alone_goes_past_the_documented_api():
    files = Path(berth.__file__).parent.rglob("*.py")
    assert [file for file in files if imports_of(file) - DOCUMENTED] == [Path(internals.__file__)]


def test_the_insides_are_those_that_were_reviewed():
    assert imports_of(internals.__file__) - DOCUMENTED <= REVIEWED.keys()
    assert {module: digest(module) for module in REVIEWED} == REVIEWED


def test_a_program_finds_aiokafka_and_its_logging_as_they_were(kafka_bus):
    command = [sys.executable, "-c", A_PROGRAM_WITH_ITS_OWN_CLIENT, *kafka_bus[:2]]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
