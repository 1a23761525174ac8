import copy
from typing import Any

import pytest

from berth.model.config import Config, Queue
from berth.wire.codec import decoder, encode
from berth.wire.config import ConfigError, parse_config
from berth.wire.problems import format_location
from tests.support.fuzzing import damage_value, trials
from tests.wire.samples import CONFIG

QUOTA = "queues.vision.quotas.0"


def changed(changes):
    config = copy.deepcopy(CONFIG)
    for path, value in changes.items():
        *keys, last = (int(key) if key.isdigit() else key for key in path.split("."))
        container = config
        for key in keys:
            container = container[key]
        container[last] = value
    return config


def problems(document):
    with pytest.raises(ConfigError) as caught:
        parse_config(document)
    return caught.value.problems


@pytest.mark.parametrize(
    ("path", "value", "text"),
    [
        ("queues.vision.max_pending", 1, "Did you mean maxPending?"),
        ("settings.colour", 1, "Use one of placement, "),
        ("flavors.spot.nodeTaints.0.valeu", "x", "Did you mean value?"),
        ("flavors.spot.tolerations.0.operater", "Equal", "Did you mean operator?"),
        ("flavors.spot.nodeTaints.0", {"key": "a"}, "effect is missing"),
        ("flavors.a100.nodeLabels.gpu", 100, "must be text"),
        ("queues.vision.stopPolicy", "hold", "Did you mean Hold?"),
        ("queues.vision.aliases", "a", "must be a list"),
        ("queues.vision.weight", -1, "negative"),
        ("queues.vision.weight", None, "is empty"),
        ("queues.vision.maxPriority", 1.5, "whole number"),
        ("queues.vision.maxPriority", "5", "without quotes"),
        ("queues.vision.rateLimit.burst", 0, "from 1 to"),
        ("queues.vision.rateLimit", "None", "Write null"),
        ("queues.speech.tenant", "a/b", "topic's name"),
        ("queues.speech.cohort", "c" * 254, "limit of 253"),
        ("settings.paused", 1, "true or false"),
        (f"{QUOTA}.nominal.cpu", "64 cores", "not an amount"),
        (f"{QUOTA}.nominal.cpu", "10E", "2^63"),
        (f"{QUOTA}.lendingLimit.cpu", 96, "lends 96, but the nominal quota is 64"),
        (f"{QUOTA}.borrowingLimit.gpu", 1, "nominal does not list"),
        ("queues.vision.quotas.1.flavor", "a100", "listed twice"),
        ("queues.vision.quotas.1.nominal", {"cpu": 1}, "cpu is in two resource groups"),
        ("queues.vision.defaultRuntimeSeconds", 3601, "maxRuntimeSeconds is 3600"),
        ("cohorts.research.parent", "research", "research -> research"),
        ("settings.fairSharingStrategies", [], "neither one"),
        ("settings.fairSharingStrategies", ["LessThanInitialShare"] * 2, "neither one"),
    ],
)
def test_one_fault_is_one_problem_at_its_path(path, value, text):
    (problem,) = problems(changed({path: value}))
    assert ".".join(map(str, problem.at)) == path
    assert text in str(problem)
    assert problem.remedy


@pytest.mark.parametrize(
    ("path", "value", "places"),
    [
        ("queues.vision.cohort", None, ["[0].borrowingLimit", "[0].lendingLimit"]),
        ("cohorts.research.parent", None, ["[0].lendingLimit"]),
        ("queues.vision.preemption.reclaimWithinCohort", "Never", [".borrowWithinCohort"]),
        ("queues.speech.aliases", ["vision", "team-a/training"], ["aliases[0]", "aliases[1]"]),
        ("priorityClasses.production.default", True, ["training.default"]),
        ("queues.", {}, ['queues.""']),
    ],
)
def test_fields_that_contradict_each_other_are_refused(path, value, places):
    found = [format_location(problem.at) for problem in problems(changed({path: value}))]
    assert len(found) == len(places)
    assert all(map(str.endswith, found, places)), found


def test_all_problems_come_at_once_and_none_follows_from_another():
    config = changed({f"{QUOTA}.lendingLimit.cpu": 96, "queues.vision.quotas.1": 7, "typo": 1})
    config["queues"]["vision"]["cohrt"] = config["queues"]["vision"].pop("cohort")
    assert sorted(format_location(problem.at) for problem in problems(config)) == [
        "queues.vision.cohrt",
        "queues.vision.quotas[0].lendingLimit.cpu",
        "queues.vision.quotas[1]",
        "typo",
    ]


def test_a_ring_is_named_once_even_with_no_queue_in_it():
    cohorts = {"below": {"parent": "x"}, "x": {"parent": "y"}, "y": {"parent": "x"}}
    (problem,) = problems({"cohorts": cohorts})
    assert problem.problem.endswith("x -> y -> x")


def test_a_tree_may_be_32_cohorts_deep():
    def chain(depth):
        return {"cohorts": {f"c{n}": {"parent": f"c{n - 1}"} for n in range(depth, 1, -1)}}

    parse_config(chain(32))
    for depth in (33, 5000):
        (problem,) = problems(chain(depth))
        assert problem.at == ("cohorts", "c33", "parent")


def test_an_empty_section_means_its_defaults():
    queues = {"a": None, "b": {"quotas": None, "preemption": None}}
    config = parse_config({"flavors": None, "queues": queues, "settings": None})
    assert config == Config(queues={"a": Queue(), "b": Queue()})


def test_the_answer_to_a_flood_of_faults_is_short():
    with pytest.raises(ConfigError) as caught:
        parse_config({"settings": {f"{n}" * 300: 1 for n in range(20_000)}})
    assert len(str(caught.value)) < 50_000


def outcome(document, spelling=None):
    try:
        return parse_config(document, spelling)
    except ConfigError as error:
        assert all(problem.problem and problem.remedy for problem in error.problems)
        return error.problems


def test_the_quick_and_the_thorough_check_agree_on_any_document():
    accepted = 0
    for rng in trials(1500):
        document = damage_value(rng, CONFIG)
        result = outcome(document)
        assert result == outcome(document, lambda _: None), document
        if isinstance(result, Config):
            assert parse_config(decoder(Any)(encode(result))) == result
            accepted += 1
    assert accepted > 50
