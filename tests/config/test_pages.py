"""The reference pages keep up with the model, and what they show works."""

import json
import re

import pytest
from jsonschema import validate

from berth.cli.manual import commands_page
from berth.wire.events import decode_event
from tests.config.test_kueue import MANIFESTS
from tests.support.pages import blocks, open_shell, page
from tests.support.processes import ROOT


def unmentioned(schema_name, text):
    schema = json.loads((ROOT / "schemas" / f"{schema_name}.json").read_text())
    parts = [schema, *(schema["definitions"].values() if schema_name == "config" else ())]
    fields = {field for part in parts for field in part.get("properties", ())}
    return {field for field in fields if not re.search(rf"`{field}[`.]", text)}


def test_the_page_of_commands_is_what_their_help_gives():
    assert page("commands.md").strip() == commands_page().strip(), "Run scripts/manual."


def test_every_field_of_the_config_is_documented():
    assert not unmentioned("config", page("config.md"))


def test_every_event_and_decision_is_documented_with_its_fields():
    text = page("messages.md")
    for path in (ROOT / "schemas").glob("*.*.json"):
        if path.stem.startswith(("workload.", "config.", "node.stats", "event.")):
            assert f"`{path.stem}`" in text
            assert not unmentioned(path.stem, text), path.stem


def test_the_example_events_are_valid():
    *submissions, request, answer = blocks("messages.md", "json")
    assert [decode_event(block.encode()).queue for block in submissions]
    for block in request, answer:
        message = json.loads(block)
        validate(message, json.loads((ROOT / f"schemas/{message['type']}.json").read_text()))


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("config.md", "# Revision 1 of"),
        ("kueue.md", "vision:"),
        ("messages.md", "RuntimeExceeded"),
    ],
)
def test_the_commands_shown_run(berth, embedded_bus, tmp_path, name, printed):
    (tmp_path / "pool.yaml").write_text(blocks("config.md", "yaml")[0])
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests" / "kueue.yaml").write_text(MANIFESTS)
    (tmp_path / "manifests" / "berth.yaml").write_text(blocks("kueue.md", "yaml")[0])
    if name != "messages.md":
        berth.start("scheduler", bus=embedded_bus).wait_for("leading")
    with open_shell(berth, tmp_path, embedded_bus) as shell:
        assert printed in shell.run("".join(blocks(name, "sh")))
