"""The engine takes the decisions that are on record, byte for byte."""

import json

import pytest

from tests.engine.recordings import OWN, PUBLIC, RECORD, digest

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.parametrize(
    "kind", ["conformance", "random", pytest.param("busy", marks=pytest.mark.slow)]
)
def test_own_runs_are_decided_as_recorded(kind):
    names = [name for name in OWN if name.startswith(kind)]
    assert names
    assert [name for name in names if digest(OWN[name]()) != RECORDED[name]] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_public_traces_are_decided_as_recorded(name, public_data):
    assert digest(PUBLIC[name](public_data)) == RECORDED[name]
