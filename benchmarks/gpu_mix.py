"""GPU nodes and pods in any number: Alibaba's trace repeated, or without it a generated mix."""

import os
from pathlib import Path
from random import Random

import orjson

from benchmarks.bench import Bench
from benchmarks.traffic import Document
from berth.importers.traces.formats import read_source
from berth.importers.traces.node_lists import read_nodes
from berth.log.base import Message
from berth.model.resources import NVIDIA_GPU
from berth.wire.codec import encode

CONFIG = {"queues": {"default": {}}, "settings": {"placement": "Pack"}}
# With either mix, this asks for about three quarters of the GPUs.
PODS_A_NODE = 4

_NODE_LIST, _POD_LIST = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"


class GpuMix:
    def __init__(self, bench: Bench) -> None:
        random = Random(1)
        if directory := os.environ.get("BERTH_TEST_DATA"):
            source = read_source(Path(directory, _POD_LIST), on_nodes=True)
            nodes = read_nodes(Path(directory, _NODE_LIST))
            self._nodes = [_plain({"capacity": n.capacity, "labels": n.labels}) for n in nodes]
            self._pods = [encode(job.submission.pod_sets) for job in source.jobs]
            bench.note(
                "Nodes and pods are shuffled and repeated from Alibaba Group's "
                "cluster-trace-gpu-v2023 (Weng et al., USENIX ATC 2023)."
            )
        else:
            self._nodes = [_generated_node(random) for _ in range(1500)]
            self._pods = [_generated_pod(random) for _ in range(8000)]
            bench.note("Nodes and pods are a generated mix. Set BERTH_TEST_DATA to use the trace.")
        random.shuffle(self._nodes)
        random.shuffle(self._pods)

    def node(self, number: int) -> Document:
        return {"type": "node.stats", "node": f"n{number}"} | self._nodes[number % len(self._nodes)]

    def pod(self, number: int) -> Message:
        name, pod_sets = b"p%d" % number, self._pods[number % len(self._pods)]
        template = b'{"type":"workload.submitted","id":"%b","queue":"default","podSets":%b}'
        return name, template % (name, pod_sets)


def _plain(value: object) -> Document:
    return dict(orjson.loads(encode(value)))


def _generated_node(random: Random) -> Document:
    cpu, gib, gpus = random.choice([(32, 256, 0), (64, 256, 2), (96, 384, 4), *[(96, 768, 8)] * 2])
    return {"capacity": {"cpu": cpu, "memory": f"{gib}Gi"} | ({NVIDIA_GPU: gpus} if gpus else {})}


def _generated_pod(random: Random) -> bytes:
    (gpus,) = random.choices([0, 0.25, 0.5, 0.8, 1, 2, 4, 8], [12, 10, 14, 12, 48, 2, 1, 1])
    cpu = random.choice([2, 4, 6, 8, 12]) * max(1, int(gpus))
    requests = {"cpu": cpu, "memory": f"{cpu * random.choice([2, 4, 6])}Gi"}
    return orjson.dumps([{"requests": requests | ({NVIDIA_GPU: gpus} if gpus else {})}])
