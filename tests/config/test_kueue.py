import json

import pytest
import yaml

from berth.importers.configs.files import ConfigFileError, load_config
from tests.support.fuzzing import damage_value, trials

MANIFESTS = """\
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision, uid: "1234", labels: {team: a}}
spec:
  cohortName: research
  namespaceSelector: {}
  queueingStrategy: StrictFIFO
  stopPolicy: None
  fairSharing: {weight: 500m}
  preemption:
    withinClusterQueue: LowerPriority
    reclaimWithinCohort: Any
    borrowWithinCohort: {policy: LowerPriority, maxPriorityThreshold: 10}
  flavorFungibility: {whenCanBorrow: TryNextFlavor, whenCanPreempt: MayStopSearch}
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: spot
      resources:
      - {name: cpu, nominalQuota: 9, borrowingLimit: 0, lendingLimit: 4}
      - {name: memory, nominalQuota: 0}
status: {pendingWorkloads: 3}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: spot}
spec:
  nodeLabels: {capacity: spot}
  nodeTaints: [{key: spot, value: "true", effect: NoSchedule}]
  tolerations: [{key: gpu, operator: Exists}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: research}
spec: {parentName: company, fairSharing: {weight: 2}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: training, namespace: team-a}
spec: {clusterQueue: vision, stopPolicy: None}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: 2026}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: high}
value: 1000
description: For releases
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: usual}
value: 5
globalDefault: true
---
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
fairSharing: {preemptionStrategies: [LessThanInitialShare]}
resources: {excludeResourcePrefixes: [example.com/]}
waitForPodsReady: {timeout: 1m30s}
"""

TRANSLATED = """
flavors:
  spot:
    nodeLabels: {capacity: spot}
    nodeTaints: [{key: spot, value: "true", effect: NoSchedule}]
    tolerations: [{key: gpu, operator: Exists}]
cohorts: {research: {parent: company, weight: 2}}
queues:
  vision:
    cohort: research
    aliases: [team-a/training, default/2026]
    weight: 0.5
    queueingStrategy: StrictFIFO
    quotas:
    - {flavor: spot, nominal: {cpu: 9, memory: 0}, borrowingLimit: {cpu: 0}, lendingLimit: {cpu: 4}}
    preemption:
      withinQueue: LowerPriority
      reclaimWithinCohort: Any
      borrowWithinCohort: {policy: LowerPriority, maxPriorityThreshold: 10}
    flavorFungibility: {whenCanBorrow: TryNextFlavor, whenCanPreempt: MayStopSearch}
priorityClasses: {high: {priority: 1000}, usual: {priority: 5, default: true}}
settings:
  fairSharing: true
  fairSharingStrategies: [LessThanInitialShare]
  ignoredResources: [example.com/]
  startTimeoutSeconds: 90
"""

DOCUMENTS = list(yaml.safe_load_all(MANIFESTS))


def edited(old, new):
    assert old in MANIFESTS
    return MANIFESTS.replace(old, new, 1)


def test_every_counterpart_is_translated_without_a_warning(load):
    assert load(MANIFESTS) == (load(TRANSLATED).config, [])


def test_v1beta1_means_the_same_in_its_own_words(load):
    old = MANIFESTS.replace("v1beta2", "v1beta1").replace("cohortName", "cohort")
    old = old.replace("whenCanPreempt: MayStopSearch", "whenCanPreempt: Preempt")
    settings = load(old).config.settings
    assert (settings.fair_sharing, settings.start_timeout_seconds) == (False, 0)
    for field in ("preemptionStrategies", "timeout"):
        old = old.replace(field, f"enable: true, {field}")
    assert load(old) == load(MANIFESTS)


def test_a_list_from_kubectl_and_separate_files_mean_the_same(load):
    listed = {"apiVersion": "v1", "kind": "List", "metadata": {}, "items": DOCUMENTS}
    expected = load(MANIFESTS)
    assert load(yaml.safe_dump(listed)) == expected
    assert load(*MANIFESTS.split("---\n")) == expected
    assert load(json.dumps(listed).replace("2026", '"2026"')) == expected


def test_berths_own_settings_can_stand_beside_manifests(load):
    settings = load(MANIFESTS, "settings: {placement: Pack}").config.settings
    assert (settings.placement, settings.fair_sharing) == ("Pack", True)


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        (
            "Selector: {}",
            "Selector: {matchLabels: {a: b}}",
            "1.yaml:6: ClusterQueue vision: spec.n",
        ),
        ("  namespaceSelector: {}\n", "", "namespaceSelector: is absent"),
        ("  stopPolicy: None", "  admissionChecks: [a]", "spec.admissionChecks: has no"),
        ("  stopPolicy: None", "  stopPolcy: Hold", "Did you mean stopPolicy?"),
        ("lendingLimit: 4", "lendLimit: 4", "resources[0].lendLimit"),
        ("  nodeLabels:", "  topologyName: t\n  nodeLabels:", "there is no Topology t,"),
        ("operator: Exists", "operator: Exists, tolerationSeconds: 5", "tolerationSeconds"),
        ("vision, stopPolicy: None", "vision, stopPolicy: Hold", "training: spec.stopPolicy"),
        ("{clusterQueue: vision}", "{clusterQueue: gone}", "no ClusterQueue gone"),
        ("value: 5", "value: 5\npreemptionPolicy: Never", "usual: preemptionPolicy"),
        ("name: usual", "name: high", "a WorkloadPriorityClass has the same name"),
        ("kind: LocalQueue", "kind: AdmissionCheck", "training: has no counterpart"),
        ("1m30s", "1m, blockAdmission: true", "waitForPodsReady.blockAdmission"),
        ("kind: Configuration", "kind: Configuration\nfeatureGates: {a: b}", "featureGates"),
        ("kind: Configuration", "kind: Configuration\nwebhook: {port: 1}", "ignored: webhook"),
    ],
)
def test_what_has_no_counterpart_is_named(load, old, new, warning):
    (found,) = load(edited(old, new)).warnings
    assert warning in found


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (
            "lendingLimit: 4",
            "lendingLimit: 10",
            "1.yaml:20: ClusterQueue vision: spec.resourceGroups[0].flavors[0].resources[0]"
            ".lendingLimit: lends 10, but the nominal quota is 9.",
        ),
        ("withinClusterQueue: L", "withinClusterQueue: l", "1.yaml:11: ClusterQueue vision"),
        ("memory, nominalQuota: 0", "memory", "resources[1].nominalQuota: is empty"),
        ("[cpu, memory]", "[cpu]", "differs from coveredResources in memory"),
        ("parentName: company", "parentName: research", "Cohort research: spec.parentName"),
        ("v1beta2\nkind: Cohort", "v1alpha1\nkind: Cohort", "Convert it to v1beta1 or v1beta2"),
        ("kind: Cohort", "kind: cohort", "Did you mean Cohort in kueue.x-k8s.io?"),
        ("x-k8s.io/v1beta2\nkind: Cohort", "k8s.io/v1beta2\nkind: Cohort", "Did you mean"),
        ("{name: high}", "{}", "metadata.name: is missing"),
        ("1m30s", "soon", "not a duration"),
        ("kind: Cohort\nmetadata: {name: research}", "kind: ResourceFlavor\nmetadata: {name: spot}",
         "already defined at 1.yaml:24"),
    ],
)  # fmt: skip
def test_an_error_is_told_in_the_manifests_own_terms(errors, old, new, error):
    (found,) = errors(edited(old, new))
    assert error in found


ON_RACKS = edited("  nodeLabels:", "  topologyName: racks\n  nodeLabels:")
PLACED = "settings: {placement: Pack}"
RACKS = """\
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: racks}
spec:
  levels:
  - nodeLabel: block
  - nodeLabel: rack
  - nodeLabel: kubernetes.io/hostname
"""


@pytest.mark.parametrize("version", ["v1alpha1", "v1beta1", "v1beta2"])
def test_a_flavor_gets_the_levels_of_its_topology(load, version):
    config, warnings = load(ON_RACKS, RACKS.replace("v1beta2", version), PLACED)
    assert (config.flavors["spot"].topology_levels, warnings) == (("block", "rack"), [])


def test_a_topology_that_can_do_nothing_is_named(load):
    (unplaced,) = load(ON_RACKS, RACKS).warnings
    assert "ResourceFlavor spot: spec.topologyName: has no effect without placement" in unplaced
    (misspelt,) = load(ON_RACKS, RACKS.replace("racks", "rack-s"), PLACED).warnings
    assert "Did you mean rack-s?" in misspelt


@pytest.mark.parametrize(
    ("topology", "error"),
    [
        (RACKS + "  - nodeLabel: gpu", "2.yaml:8: Topology racks: spec.levels[2].nodeLabel: kub"),
        (RACKS.replace("block", "rack"), "2.yaml:7: Topology racks: spec.levels[1].nodeLabel"),
        (RACKS.replace(" block", ""), "spec.levels[0].nodeLabel: is missing"),
        (RACKS[: RACKS.index("spec")], "spec.levels: is missing"),
        (f"{RACKS}---\n{RACKS}", "is already defined at 2.yaml:1"),
    ],
)
def test_a_bad_topology_says_where(errors, topology, error):
    (found,) = errors(ON_RACKS, topology)
    assert error in found


BY_USAGE = edited(
    "  queueingStrategy: StrictFIFO",
    "  admissionScope: {admissionMode: UsageBasedAdmissionFairSharing}",
).replace("vision, stopPolicy: None", "vision, fairSharing: {weight: 500m}") + (
    "admissionFairSharing:\n"
    "  {usageHalfLifeTime: 48h, usageSamplingInterval: 5m, resourceWeights: {cpu: 2}}\n"
)


def test_admission_fair_sharing_becomes_a_line_by_usage_and_the_differences_are_told(load):
    config, warnings = load(BY_USAGE)
    queue = config.queues["vision"]
    assert (queue.line_order, queue.user_weights) == ("LeastUsage", {"team-a/training": 500})
    assert config.settings.usage.half_life_seconds == 48 * 3600
    expected = [
        "1.yaml:7: ClusterQueue vision: spec.admissionScope.admissionMode: becomes lineOrder",
        "past use also orders the queues",
        "usageSamplingInterval: has no counterpart",
        "resourceWeights: has no counterpart",
        "LocalQueue training: spec.fairSharing.weight: becomes the weight of a user",
    ]
    assert len(warnings) == len(expected)
    for part, warning in zip(expected, warnings, strict=True):
        assert part in warning


def test_admission_fair_sharing_that_kueue_would_not_act_on(load):
    config, warnings = load(BY_USAGE.replace("UsageBased", "No").replace("48h", "0s"))
    queue = config.queues["vision"]
    assert (queue.line_order, queue.user_weights) == ("Arrival", {})
    assert config.settings.usage.half_life_seconds == 7 * 86400
    assert "default of 7 days" in warnings[0]
    assert "weight: has no effect, as in Kueue" in warnings[-1]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("UsageBased", "Usage", "admissionMode: UsageAdmissionFairSharing is no mode"),
        ("48h", "48", "usageHalfLifeTime: 48 is not a duration"),
        ("48h", "5ms", "admissionFairSharing.usageHalfLifeTime: "),
        ("vision, fairSharing: {weight: 500m", "vision, fairSharing: {weight: x", "training: spec"),
    ],
)
def test_bad_admission_fair_sharing_says_where(errors, old, new, error):
    (found,) = errors(BY_USAGE.replace(old, new))
    assert error in found


def test_any_manifests_give_a_config_or_clean_errors(load):
    accepted, manifests = 0, list(yaml.safe_load_all(f"{ON_RACKS}---\n{RACKS}"))
    by_usage = list(yaml.safe_load_all(BY_USAGE))
    for rng in trials(600):
        documents = damage_value(rng, rng.choice([manifests, by_usage]))
        try:
            load("\n---\n".join(json.dumps(d, ensure_ascii=False) for d in documents))
            accepted += 1
        except ConfigFileError as error:
            assert all("1.yaml" in problem for problem in error.problems), error
    assert accepted > 50


def test_published_manifests_apply_or_say_that_they_define_no_queue(public_data):
    folders = sorted((public_data / "kueue-manifests").iterdir())
    assert len(folders) > 10
    for folder in folders:
        text = "".join(path.read_text() for path in folder.iterdir())
        if queues := text.count("\nkind: ClusterQueue\n"):
            assert len(load_config([folder]).config.queues) == queues, folder
        else:
            with pytest.raises(ConfigFileError, match="define no queue"):
                load_config([folder])


@pytest.mark.parametrize(
    ("version", "text", "seconds"),
    [
        ("v1beta2", "", 1800),
        ("v1beta2", "waitForPodsReady: {}", 1800),
        ("v1beta2", "waitForPodsReady: {timeout: 10m}", 600),
        ("v1beta2", "featureGates: {DisableWaitForPodsReady: true}", 0),
        ("v1beta2", "---\nsettings: {startTimeoutSeconds: 60}", 60),
        ("v1beta1", "", 0),
        ("v1beta1", "waitForPodsReady: {enable: true}", 300),
    ],
)
def test_the_start_timeout_has_kueue_s_default(load, version, text, seconds):
    manifest = f"apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{text}\n"
    queues = "queues: {a: {quotas: [{flavor: f, nominal: {cpu: 1}}]}}"
    assert load(manifest, queues).config.settings.start_timeout_seconds == seconds
