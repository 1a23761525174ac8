"""Kueue's manifests, v1beta1 and v1beta2, as parts of a Berth config."""

from collections.abc import Callable, Iterable, Iterator

from berth.importers.configs.draft import Draft, Origin
from berth.importers.configs.kueue_configuration import add_configuration
from berth.importers.configs.manifest_fields import Field
from berth.importers.kueue_levels import HOSTNAME
from berth.importers.yaml_documents import Document
from berth.wire.problems import Location, closest, show_name, show_names

_KUEUE = "kueue.x-k8s.io"
_VERSIONS = {
    _KUEUE: ("v1beta1", "v1beta2"),
    f"config.{_KUEUE}": ("v1beta1", "v1beta2"),
    "scheduling.k8s.io": ("v1",),
}
# Topology came later than the other kinds, and kept its first version for a while.
_OLDER_VERSIONS = {"Topology": ("v1alpha1",)}
# These refer to, or give way to, kinds that must be read before them.
_READ_LATE = ("ResourceFlavor", "LocalQueue", "PriorityClass")
_BY_USAGE, _NOT_BY_USAGE = "UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing"

# What a user can do about a field or kind that has no counterpart, by its name.
_INSTEAD = {
    "namespaceSelector": "Any namespace may use the queue: a tenant restricts it.",
    "admissionChecks": "Work is admitted on quota alone.",
    "admissionChecksStrategy": "Work is admitted on quota alone.",
    "AdmissionCheck": "Work is admitted on quota alone.",
    "ProvisioningRequestConfig": "An autoscaler can read unmetDemand in queue.status.",
    "usageSamplingInterval": "Use is counted exactly, and never sampled.",
    "resourceWeights": "Each resource counts as a fraction of what there is, and the largest wins.",
    "stopPolicy": "Only a ClusterQueue can be stopped.",
    "preemptionPolicy": "Kueue ignores it too: a queue's preemption decides who may preempt.",
    "transformations": "Workloads must request the resources that the quotas name.",
    "ConfigMap": "If it holds Kueue's Configuration, save that as a file of its own.",
    "Job": "Give it to kubectl, for `berth executor kubernetes` to queue.",
}


def is_manifest(document: Document) -> bool:
    return isinstance(document.value, dict) and not {"apiVersion", "kind"}.isdisjoint(
        document.value
    )


def add_manifests(draft: Draft, documents: Iterable[Document]) -> None:
    """Translate manifests into `draft`, with a warning for all that has no counterpart."""
    translator = _Translator(draft)
    manifests = [
        manifest
        for document in documents
        for manifest in _unpack(draft, Origin(document), document.value)
    ]
    manifests.sort(key=lambda manifest: manifest["kind"].value in _READ_LATE)
    for manifest in manifests:
        translator.add(manifest)


def _unpack(draft: Draft, origin: Origin, value: object) -> Iterator[Field]:
    manifest = Field(draft, origin, value)
    kind = manifest["kind"].required_text()
    if kind and kind.endswith("List") and "items" in manifest.value:
        for item in manifest["items"].items():
            yield from _unpack(draft, item.origin, item.value)
    elif kind:
        name = manifest["metadata"]["name"].text()
        subject = show_name(kind) + (f" {show_name(name)}" if name else "")
        yield Field(draft, origin._replace(subject=subject), value)


def _no_counterpart(field: Field, name: str, known: Iterable[str] = ()) -> None:
    remedy = _INSTEAD.get(name)
    if remedy is None:
        meant = closest(name, known, cutoff=0.8)
        remedy = f"Did you mean {meant}?" if meant else "Remove it to end this warning."
    field.warn("has no counterpart in Berth, and is ignored", remedy)


class _Translator:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._workload_priority_classes: set[str] = set()
        self._topologies: dict[str, tuple[Field, list[Field]]] = {}
        self._named: dict[tuple[str, str], Callable[[Field, str], None]] = {
            (_KUEUE, "ResourceFlavor"): self._flavor,
            (_KUEUE, "Topology"): self._topology,
            (_KUEUE, "ClusterQueue"): self._cluster_queue,
            (_KUEUE, "Cohort"): self._cohort,
            (_KUEUE, "LocalQueue"): self._local_queue,
            (_KUEUE, "WorkloadPriorityClass"): self._workload_priority_class,
            ("scheduling.k8s.io", "PriorityClass"): self._priority_class,
        }

    def add(self, manifest: Field) -> None:
        kind = manifest["kind"].text() or ""
        if (api_version := manifest["apiVersion"].required_text()) is None:
            return
        group, _, version = api_version.rpartition("/")
        translate = self._named.get((group, kind))
        if translate is None and (group, kind) != (f"config.{_KUEUE}", "Configuration"):
            self._other_kind(manifest, group, kind)
            return
        if version not in _VERSIONS[group] + _OLDER_VERSIONS.get(kind, ()):
            remedy = f"Convert it to {' or '.join(_VERSIONS[group])}."
            manifest["apiVersion"].refuse(f"{show_name(api_version)} cannot be read", remedy)
            return
        manifest.skip("metadata", "status", "description")
        if translate is None:
            add_configuration(self._draft, manifest, version)
        elif name := self._metadata(manifest)["name"].required_text():
            translate(manifest, name)
        for field, known in manifest.unread():
            if len(field.origin.at) > len(manifest.origin.at) + 1 or translate:
                _no_counterpart(field, str(field.origin.at[-1]), known)

    def _other_kind(self, manifest: Field, group: str, kind: str) -> None:
        """To pass over a misspelt ClusterQueue would remove that queue, so a slip is an error."""
        for known_group, known_kind in self._named:
            if closest(kind, [known_kind], 0.85) and closest(group, [known_group], 0.85):
                meant = f"Did you mean {known_kind} in {known_group}?"
                manifest.refuse(f"there is no such kind in {show_name(group)}", meant)
                return
        _no_counterpart(manifest, kind)

    def _metadata(self, manifest: Field) -> Field:
        """Apart from the manifest's own fields, so that the rest of it earns no warning."""
        metadata = manifest["metadata"]
        return Field(self._draft, metadata.origin, metadata.value)

    def _flavor(self, manifest: Field, name: str) -> None:
        if manifest.start_at(at := ("flavors", name)):
            spec = manifest["spec"]
            spec["nodeLabels"].copy_to((*at, "nodeLabels"))
            for key, fields in (
                ("nodeTaints", ("key", "value", "effect")),
                ("tolerations", ("key", "operator", "value", "effect")),
            ):
                self._draft.define((*at, key), [], spec[key].origin)
                for index, item in enumerate(spec[key].items()):
                    self._draft.define((*at, key, index), {}, item.origin)
                    for field in fields:
                        item[field].copy_to((*at, key, index, field))
            self._levels((*at, "topologyLevels"), spec["topologyName"])

    def _topology(self, manifest: Field, name: str) -> None:
        levels = manifest["spec"]["levels"]
        labels = [level["nodeLabel"] for level in levels.items()]
        if not labels:
            levels.refuse("is missing", "List the node labels, widest first.")
        for label in labels:
            if label.required_text() == HOSTNAME and label is not labels[-1]:
                label.refuse(f"{HOSTNAME} is above another level", "List it last.")
        first, _ = self._topologies.setdefault(name, (manifest, labels))
        if first is not manifest:
            where = first.origin.document.place(first.origin.at)
            manifest.refuse(f"is already defined at {where}", "Keep one of the two.")

    def _levels(self, at: Location, topology: Field) -> None:
        if (name := topology.text()) is None:
            return
        if name not in self._topologies:
            meant = closest(name, self._topologies)
            topology.warn(
                f"there is no Topology {show_name(name)}, so the flavor has no levels of its own",
                f"Did you mean {show_name(meant)}?" if meant else "Add its manifest.",
            )
            return
        self._draft.define(at, [], topology.origin)
        # The nodes are always the last level.
        labels = [each for each in self._topologies[name][1] if each.text() not in (None, HOSTNAME)]
        for index, label in enumerate(labels):
            self._draft.define((*at, index), label.text(), label.origin)

    def _cohort(self, manifest: Field, name: str) -> None:
        if manifest.start_at(at := ("cohorts", name)):
            manifest["spec"]["parentName"].copy_to((*at, "parent"))
            self._share(at, manifest["spec"])

    def _cluster_queue(self, manifest: Field, name: str) -> None:
        if not manifest.start_at(at := ("queues", name)):
            return
        spec = manifest["spec"]
        spec["cohortName" if spec["cohortName"].value else "cohort"].copy_to((*at, "cohort"))
        self._share(at, spec)
        for key in ("queueingStrategy", "stopPolicy"):
            spec[key].copy_to((*at, key))
        self._line_order(at, spec["admissionScope"]["admissionMode"])

        preemption = spec["preemption"]
        preemption["withinClusterQueue"].copy_to((*at, "preemption", "withinQueue"))
        for key in ("reclaimWithinCohort", "borrowWithinCohort"):
            preemption[key].copy_to((*at, "preemption", key))
        for key, old in (("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")):
            if (field := spec["flavorFungibility"][key]).value == old:
                field.value = "MayStopSearch"
            field.copy_to((*at, "flavorFungibility", key))
        spec["flavorFungibility"]["preference"].copy_to((*at, "flavorFungibility", "preference"))

        selector = spec["namespaceSelector"]
        if selector.value is None:
            problem = "is absent, so Kueue would admit work from no namespace"
            selector.warn(problem, _INSTEAD["namespaceSelector"])
        elif selector.value != {}:
            _no_counterpart(selector, "namespaceSelector")

    def _line_order(self, at: Location, mode: Field) -> None:
        if (name := mode.text()) == _BY_USAGE:
            self._draft.define((*at, "lineOrder"), "LeastUsage", mode.origin)
            mode.warn(
                "becomes lineOrder: LeastUsage, which orders by priority and then by each user's "
                "use, where Kueue orders by each LocalQueue's use and then by priority",
                "Work with no user, as from Kubernetes Jobs, counts as one user's: "
                "to share among teams there, make each a ClusterQueue in one cohort.",
            )
        elif name not in (None, _NOT_BY_USAGE):
            mode.refuse(f"{show_name(name)} is no mode", f"Write {_BY_USAGE} or {_NOT_BY_USAGE}.")

    def _share(self, at: Location, spec: Field) -> None:
        """The weight and the quotas, which queues and cohorts write alike."""
        spec["fairSharing"]["weight"].copy_to((*at, "weight"))
        self._draft.define((*at, "quotas"), [], spec["resourceGroups"].origin)
        index = 0
        groups: set[frozenset[str]] = set()
        for group in spec["resourceGroups"].items():
            covered = {name for item in group["coveredResources"].items() if (name := item.text())}
            if covered and frozenset(covered) in groups:
                problem = f"{show_names(sorted(covered))} are in two resource groups"
                group["coveredResources"].refuse(problem, "List all their flavors in one group.")
            groups.add(frozenset(covered))
            for flavor in group["flavors"].items():
                listed = self._quota((*at, "quotas", index), flavor)
                index += 1
                if covered and listed != covered:
                    flavor["resources"].refuse(
                        f"differs from coveredResources in {show_names(sorted(listed ^ covered))}",
                        "List the same resources in both.",
                    )

    def _quota(self, at: Location, flavor: Field) -> set[str]:
        self._draft.define(at, {}, flavor.origin)
        self._draft.define((*at, "flavor"), flavor["name"].value, flavor["name"].origin)
        self._draft.define((*at, "nominal"), {}, flavor["resources"].origin)
        listed, limits = set(), set()
        for resource in flavor["resources"].items():
            nominal = resource["nominalQuota"]
            resource.skip("borrowingLimit", "lendingLimit")
            name = resource["name"].required_text()
            if name and self._draft.define((*at, "nominal", name), nominal.value, nominal.origin):
                listed.add(name)
                for key in ("borrowingLimit", "lendingLimit"):
                    if resource[key].value is not None and key not in limits:
                        limits.add(key)
                        self._draft.define((*at, key), {}, resource[key].origin)
                    resource[key].copy_to((*at, key, name))
        return listed

    def _local_queue(self, manifest: Field, name: str) -> None:
        spec = manifest["spec"]
        if isinstance(spec.value, dict) and spec.value.get("stopPolicy") == "None":
            spec.skip("stopPolicy")
        weight = spec["fairSharing"]["weight"]
        if (target := spec["clusterQueue"].required_text()) is None:
            return
        if (queue := self._draft.document.get("queues", {}).get(target)) is None:
            problem = f"there is no ClusterQueue {show_name(target)}, so this name leads nowhere"
            spec["clusterQueue"].warn(problem, "Add its manifest.")
            return
        metadata = self._metadata(manifest)
        alias = f"{metadata['namespace'].text() or 'default'}/{name}"
        at = ("queues", target, "aliases", len(queue.setdefault("aliases", [])))
        self._draft.define(at, alias, metadata.origin)
        if weight.value not in (None, "", 1, "1"):
            self._user_weight(target, alias, weight)

    def _user_weight(self, queue: str, alias: str, weight: Field) -> None:
        if self._draft.document["queues"][queue].get("lineOrder") != "LeastUsage":
            remedy = f"Set the admissionMode of {show_name(queue)} to {_BY_USAGE}."
            weight.warn("has no effect, as in Kueue", remedy)
            return
        weight.copy_to(("queues", queue, "userWeights", alias))
        weight.warn(
            f"becomes the weight of a user called {show_name(alias)}, since Berth weighs users",
            "It counts only for work that is submitted under that user.",
        )

    def _workload_priority_class(self, manifest: Field, name: str) -> None:
        if manifest.start_at(at := ("priorityClasses", name)):
            self._workload_priority_classes.add(name)
            self._draft.define((*at, "priority"), manifest["value"].value, manifest["value"].origin)

    def _priority_class(self, manifest: Field, name: str) -> None:
        at, value = ("priorityClasses", name), manifest["value"]
        if name in self._workload_priority_classes:
            manifest.skip("globalDefault")
            problem = "is ignored, since a WorkloadPriorityClass has the same name"
            manifest.warn(problem, "Rename one of them to keep both.")
        elif manifest.start_at(at):
            self._draft.define((*at, "priority"), value.value, value.origin)
            manifest["globalDefault"].copy_to((*at, "default"))
