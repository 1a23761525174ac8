import json

import pytest
import yaml

from berth.cli.rendering.config_changes import compare
from berth.cli.rendering.config_text import to_yaml
from berth.importers.configs.files import ConfigFileError, load_config
from berth.model.config import Config, Flavor, NodePressure, Queue
from berth.wire.config import ConfigError, parse_config
from tests.support.fuzzing import damage_bytes, damage_value, trials
from tests.wire.samples import CONFIG

QUOTAS = "quotas: [{flavor: f, nominal: {cpu: 4}}]"
RECLAIMS = f"{QUOTAS}, preemption: {{reclaimWithinCohort: Any}}"
PLACED = "\nsettings: {placement: Pack}"


def limited(fields):
    return f"queues: {{a: {{{QUOTAS}, maxRuntimeSeconds: 60, {fields}}}}}"


def test_an_error_has_its_file_line_path_and_remedy(errors):
    text = """queues:
      vision:
        cohort: research
        quotas:
          - flavor: a100
            nominal: {cpu: 64}
            lendingLimit:
              cpu: 96
    """
    assert errors(text, '{"settings": {\n"pasued": true}}') == [
        "2.yaml:2: settings.pasued: unknown field. Did you mean paused?",
        "1.yaml:8: queues.vision.quotas[0].lendingLimit.cpu: lends 96, but the nominal quota is "
        "64. Lower it to 64 or less, or raise the nominal quota.",
    ]


def test_a_scalar_without_quotes_is_read_as_its_field_needs(load):
    config = load("""
        flavors: {f: {nodeLabels: {spot: true, country: no, cuda: 12.10, rack: 007, n: 1e3}}}
        queues: {2026: {cohort: 1, maxPending: 1e3, stopPolicy: None}}
        settings: {fairSharing: yes, paused: off, nodePressure: , reserveAfterSeconds: null}
    """).config
    labels = {"spot": "true", "country": "no", "cuda": "12.10", "rack": "007", "n": "1e3"}
    assert config.flavors["f"].node_labels == labels
    assert config.queues == {"2026": Queue(cohort="1", max_pending=1000)}
    settings = config.settings
    assert (settings.fair_sharing, settings.paused) == (True, False)
    assert (settings.node_pressure, settings.reserve_after_seconds) == (NodePressure(), None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("queues: {a: {maxPriority: 010}}", "octal"),
        ("queues: {a: {quotas: [{flavor: f, nominal: {cpu: 010}}]}}", "octal"),
        ("queues: {a: {quotas: [{flavor: f, nominal: {cpu: 0,5}}]}}", "nominal.5: is empty"),
        ("queues: {a: {cohort: None}}", "Write null"),
        ("queues:\n  a:\n    cohort:research", "a space after each colon"),
        ("# nothing\n", "there is no config here"),
        ("- a\n- b", "a config is a mapping"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(errors, text, cause):
    (error,) = errors(text)
    assert cause in error


def test_files_are_joined_and_nothing_may_be_defined_twice(load, errors):
    first, second = "queues: {a: }\nsettings: {paused: true}", "queues: {b: }\nsettings:"
    assert list(load(first, second).config.queues) == ["a", "b"]
    assert errors(first, "\nqueues: {a: }") == [
        "2.yaml:2: queues.a: queues.a is already defined at 1.yaml:1. Keep one of the two."
    ]


def test_a_folder_is_its_config_files_at_any_depth(tmp_path):
    for name in ("a.yaml", "team/b.YML", "c.json", ".git/d.yaml", ".e.yaml", "f.yaml~", "g.md"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"queues": {path.stem: {}}}))
    assert sorted(load_config([tmp_path, tmp_path / "a.yaml"]).config.queues) == ["a", "b", "c"]


def test_a_config_over_the_limit_is_refused(errors):
    queues = {f"{n:0250}": {} for n in range(17_000)}
    assert "over the limit of 4 MiB" in errors(json.dumps({"queues": queues}))[0]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("settings: {placement: Pack}", "has no queue"),
        (f"queues: {{a: {{{QUOTAS}}}}}\nsettings: {{paused: true}}", "1.yaml:2: settings.paused"),
        (f"queues: {{a: {{{QUOTAS}, stopPolicy: HoldAndDrain}}}}", "evicts"),
        ("queues: {a: , b: , c: }", "will wait (likewise in b, c)"),
        (f"queues: {{a: {{{QUOTAS}, cohort: c}}, b: {{{RECLAIMS}, cohort: c}}}}", "never reclaim"),
        (
            f"queues: {{a: {{{QUOTAS}, cohort: reserch}}}}\ncohorts: {{research: }}",
            "mean research?",
        ),
        (f"queues: {{a: {{{QUOTAS}}}}}\ncohorts: {{c: {{{QUOTAS}}}}}", "none can borrow it"),
        (f"queues: {{a: {{{QUOTAS}}}}}\nflavors: {{g: }}", "flavor f is not defined"),
        ("queues: {a: {quotas: [{flavor: f, nominal: {memory: 512m}}]}}", "only 0.512 bytes"),
        (f"queues: {{a: {{{QUOTAS}}}}}\nsettings: {{ignoredResources: [cp]}}", "never charged"),
        (f"queues: {{a: {{{QUOTAS}, weight: 2}}}}", "without fair sharing"),
        (f"queues: {{a: {{{QUOTAS}, maxPriority: -1}}}}", "below the default priority"),
        (limited("userWeights: {u: 2}"), "Set lineOrder to LeastUsage"),
        (limited("promiseAfterSeconds: 60"), "Set lineOrder to ShortestEstimate"),
        (limited("") + "\nsettings: {usage: {}}", "settings.usage: orders nothing"),
        (limited("budget: {hours: {cpus: 9}}"), "budget.hours.cpus: is in no quota"),
        (limited("budget: {perUserHours: {tpu-v5: 9}}"), "Check its spelling"),
        (limited("perUser: {maxResources: {gpu: 1}}") + PLACED, "Did you mean nvidia.com/gpu?"),
        (limited("budget: {hours: {memory: 5000}}") + PLACED, "only 5000 byte hours"),
    ],
)
def test_a_surprise_gets_one_warning(load, text, warning):
    (found,) = load(text).warnings
    assert warning in found


def test_an_ordinary_config_gets_none(load):
    queue = f"{{{RECLAIMS}, cohort: c}}"
    assert load(f"queues: {{a: {queue}, b: {queue}}}").warnings == []
    assert load("queues: {a: }\nsettings: {placement: Pack}").warnings == []
    caps = "budget: {hours: {cpu: 9, memory: 1Ti, example.com/fpga: 1}}"
    assert load(limited(f"lineOrder: LeastUsage, userWeights: {{u: 2}}, {caps}") + PLACED)[1] == []


def test_a_changed_budget_is_told_by_its_resource_and_survives_printing(load):
    old = load(limited("budget: {hours: {cpu: 9}}")).config
    new = load(limited("budget: {hours: {cpu: 12}}, perUser: {maxRunning: 2}")).config
    assert list(map(str, compare(old, new))) == [
        "~ queues.a.perUser: null -> {maxRunning: 2}",
        "~ queues.a.budget.hours.cpu: 9 -> 12",
    ]
    assert load(to_yaml(new)).config == new


def test_changes_are_told_by_path_and_defaults_are_no_change(load):
    old = load("""queues:
      a: {weight: 1, quotas: [{flavor: f, nominal: {memory: 1Gi}}, {flavor: g, nominal: {x: 1}}]}
      gone: {cohort: c}""").config
    new = load("""queues:
      a: {quotas: [{flavor: g, nominal: {x: 1, y: 0.5}}, {flavor: f, nominal: {memory: 2Gi}}]}
settings: {reserveAfterSeconds: null, evictionGraceSeconds: 30}""").config
    assert list(map(str, compare(old, new))) == [
        "~ queues.a.quotas.f.nominal.memory: 1Gi -> 2Gi",
        "+ queues.a.quotas.g.nominal.y: 0.5",
        "~ queues.a.quotas: [f, g] -> [g, f]",
        "- queues.gone: {cohort: c}",
        "~ settings.reserveAfterSeconds: 300 -> null",
    ]


def test_a_printed_config_reads_back_whatever_its_names(load):
    names = ["None", "no", "null", "010", "1e3", "<<", "a: b", " é\n", "\x1b[2J", "\u202e\x85", "*"]
    config = Config(
        flavors={name: Flavor({name: name}) for name in names},
        queues={name: Queue(cohort=name) for name in names},
    )
    text = to_yaml(config)
    assert load(text).config == config
    assert text.replace("\n", "").isprintable()
    assert load(to_yaml(Config())).config == Config()


def test_any_valid_config_prints_reads_back_and_differs_only_if_it_does(load):
    original = parse_config(CONFIG)
    for rng in trials(800):
        try:
            config = parse_config(damage_value(rng, CONFIG))
        except ConfigError:
            continue
        assert load(to_yaml(config)).config == config
        assert bool(list(map(str, compare(original, config)))) == (config != original)


def test_any_file_gives_a_config_or_clean_errors(load):
    texts = [yaml.safe_dump(CONFIG), json.dumps(CONFIG, indent=1)]
    refused = 0
    for rng in trials(800):
        try:
            load(damage_bytes(rng, rng.choice(texts).encode()))
        except ConfigFileError as error:
            assert all(problem.startswith("1.yaml") for problem in error.problems), error
            str(error).encode()
            refused += 1
    assert refused > 400
