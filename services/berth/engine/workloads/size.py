"""About how many bytes a submission takes to keep. The limits in bytes count these."""

from collections.abc import Collection

from berth.model.events import Adopted, PodSet, Submitted

# As measured. The few names of an ordinary pod are shared among workloads, and so cost less.
_SHARED_TEXTS = 8
_BYTES_BESIDE_A_TEXT = 32
_BYTES_BESIDE_AN_UNSHARED_TEXT = 160
_BYTES_A_FURTHER_POD_SET = 2000
_BYTES_A_DEPENDENCY = 600
_BYTES_A_LISTED_INDEX = 128
_BYTES_A_COUNTERPART = 64
# One wide letter makes Python keep four bytes for each, and then their UTF-8 too.
_BYTES_A_WIDE_LETTER = 8


def size_of(spec: Submitted | Adopted) -> int:
    size = bare_size(spec)
    if isinstance(spec, Adopted):
        return size
    if spec.after or spec.gates:
        size += _BYTES_A_DEPENDENCY * len(spec.after) + _of_texts(spec.gates)
    if spec.array is not None:
        each = _BYTES_A_LISTED_INDEX if "," in spec.array.indexes else 1
        each += _BYTES_A_COUNTERPART * sum([dependency.same_index for dependency in spec.after])
        size += len(spec.array.indexes) + each * spec.array.most_tasks()
    return size


def bare_size(spec: Submitted | Adopted) -> int:
    """Without its dependencies, gates and tasks."""
    size = len(spec.payload) + len(spec.id) + len(spec.name or "") + len(spec.user or "")
    if (requests := spec.requests) is None:
        size += _BYTES_A_FURTHER_POD_SET * (len(spec.pod_sets) - 1)
        return size + sum(map(_of_pods, spec.pod_sets))
    if requests.size is None:
        requests.size = _of_texts(requests.amounts)
    return size + requests.size


def _of_pods(pods: PodSet) -> int:
    texts = [pods.name, *pods.requests, *pods.node_selector, *pods.node_selector.values()]
    texts += [each.key + each.value for each in pods.tolerations]
    texts += [text for term in pods.node_affinity for r in term for text in (r.key, *r.values)]
    texts += [*pods.flavors, *pods.nodes, *pods.devices]
    if (wish := pods.topology) is not None:
        texts += [wish.required or "", wish.preferred or "", *(s.level for s in wish.slices)]
    return _of_texts(texts)


def _of_texts(texts: Collection[str]) -> int:
    letters = "".join(texts)
    size = len(letters) if letters.isascii() else _BYTES_A_WIDE_LETTER * len(letters)
    if len(texts) > _SHARED_TEXTS:
        size += _BYTES_BESIDE_AN_UNSHARED_TEXT * (len(texts) - _SHARED_TEXTS)
    return size + _BYTES_BESIDE_A_TEXT * len(texts)
