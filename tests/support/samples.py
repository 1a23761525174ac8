"""The frozen samples of the stored formats, as batches to write to a log."""

import json
from collections import defaultdict

from tests.support.processes import ROOT


def stored_sample(version):
    batch = defaultdict(list)
    for line in (ROOT / f"tests/store/samples/format-{version}.jsonl").read_text().splitlines():
        topic, key, value = json.loads(line)
        batch[topic].append((key and key.encode(), value and value.encode()))
    return batch
