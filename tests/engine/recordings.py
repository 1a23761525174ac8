"""Runs whose decisions are on record in `recorded.json`, so that no change of them goes unseen.

After a change that is meant to alter decisions, `python -m tests.engine.recordings` records anew.
"""

import json
import os
import re
from functools import partial
from hashlib import sha256
from itertools import groupby
from pathlib import Path

from berth.engine import Engine
from berth.importers.traces.formats import read_source
from berth.importers.traces.node_lists import read_nodes
from berth.sim.downstream import Downstream
from berth.sim.script import script_of
from berth.sim.virtual import play
from berth.wire.codec import encode
from berth.wire.config import parse_config
from berth.wire.events import decode_event
from tests.engine.busy_pools import busy
from tests.engine.random_pools import stir
from tests.engine.test_conformance import FILES
from tests.importers.test_trace_sources import XDMOD_COLUMNS

RECORD = Path(__file__).with_name("recorded.json")
# Release 0.1's decisions lacked these fields. Without them, a run that no correction touches has
# the digest that it had there.
ADDED = {
    "workload.admitted": (
        "user",
        "maxRuntimeSeconds",
        "uniformityLabel",
        "nodeAffinity",
        "onePerNode",
    ),
    "workload.evicted": ("admissionSeq",),
    "workload.requeued": ("reason",),
    "workload.finished": ("name", "user"),
    "workload.rejected": ("name", "user"),
}
VALUE = r'"[^"]*"|true|[\d.e]+|\[\[.*?\]\](?=[},])'
ADDED_PATTERNS = {
    kind.encode(): re.compile(f', ?"({"|".join(names)})": ?({VALUE})'.encode())
    for kind, names in ADDED.items()
}
KTH_POLICIES = {
    "fifo": ("StrictFIFO", {}),
    "easy": ("BestEffortFIFO", {"reserveAfterSeconds": 0}),
    "shortest": ("BestEffortFIFO", {"reserveAfterSeconds": 0, "backfillOrder": "ShortestFirst"}),
}


def conformance(path):
    for case in map(json.loads, path.read_text().splitlines()):
        engine = Engine()
        for time, together in groupby(case["events"], lambda event: event["time"]):
            events = [decode_event(json.dumps(event).encode()) for event in together]
            yield from map(encode, engine.advance(events, time))


def random_pool(generate, seed):
    *_, pool = generate(seed, placing=seed % 2 == 1, twin=False)
    return [json.dumps(decision).encode() for decision in pool.decisions]


def played(source, config):
    for decisions in play(script_of(source, config), Engine(), Downstream()):
        yield from map(encode, decisions)


def kth(strategy, settings, data):
    queue = {"queueingStrategy": strategy, "quotas": [{"flavor": "f", "nominal": {"cpu": 100}}]}
    config = parse_config({"queues": {"default": queue}, "settings": settings})
    return played(read_source(data / "KTH-SP2-1996-2.1-cln.swf.gz"), config)


def trace(name, data, **options):
    source = read_source(data / name, **options)
    if name.startswith("openb"):
        source.nodes = read_nodes(data / "openb_node_list_all_node.csv")
    return played(source, source.config)


OWN = {
    **{f"conformance/{path.stem}": partial(conformance, path) for path in FILES},
    **{f"random/{seed}": partial(random_pool, stir, seed) for seed in range(200)},
    **{f"busy/{seed}": partial(random_pool, busy, seed) for seed in range(100)},
}
# These take the folder of public data.
PUBLIC = {
    **{f"kth/{name}": partial(kth, *policy) for name, policy in KTH_POLICIES.items()},
    "kueue/baseline": partial(trace, "kueue-baseline.yaml"),
    "kueue/large": partial(trace, "kueue-large-scale.yaml"),
    "xdmod": partial(trace, "xdmod-pozidriv.sacct.gz", columns=XDMOD_COLUMNS.split(",")),
    **{
        f"openb/{name}{'/at-once' * at_once}": partial(
            trace, f"openb_pod_list_{name}.csv", at_once=at_once
        )
        for name in ("default", "gpuspec33")
        for at_once in (False, True)
    },
}


def digest(decisions):
    hashed = sha256()
    for decision in decisions:
        if added := ADDED_PATTERNS.get(decision.split(b'"', 4)[3]):
            decision = added.sub(b"", decision)
        hashed.update(decision + b"\n")
    return hashed.hexdigest()[:16]


if __name__ == "__main__":
    data = Path(os.environ["BERTH_TEST_DATA"])
    runs = OWN | {name: partial(run, data) for name, run in PUBLIC.items()}
    digests = {name: digest(run()) for name, run in runs.items()}
    RECORD.write_text(json.dumps(digests, indent=0) + "\n")
