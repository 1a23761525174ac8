"""Where a job may run: its queue, and the nodes that its constraints leave."""

import re
from collections.abc import Iterator

from berth.client.producing.submissions import default_queue
from berth.model.constraints import Requirement
from berth.model.status import NodeStatus
from berth.model.text import first_few
from berth.slurm.arguments import Options, entries
from berth.slurm.features import feature_of, nodes_of, queue_named
from berth.slurm.pool import Pool
from berth.slurm.submitting.values import node_names
from berth.slurm.terminal import SlurmError, warn

# Any of the terms, and all of a term's requirements.
Terms = list[tuple[Requirement, ...]]

_MOST_TERMS = 128
_MOST_TOKENS = 200
_TOKEN = re.compile(r"[&|,()]|[^\s&|,()]+")


class Rejected(SlurmError):
    """What Slurm's controller would have refused. The command puts its own words before it."""

    def __init__(self, verdict: str, advice: str) -> None:
        super().__init__(verdict)
        self.advice = advice


class Placement:
    """It looks at the pool only for an option that needs that."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.queue = default_queue()
        # As it was asked for. The workload keeps it as its class.
        self.partition: str | None = None
        self.terms: Terms = [()]

    async def choose(self, options: Options) -> None:
        await self._choose_queue(entries([options.get("partition", "")]), options.get("account"))
        if text := options.get("constraint", "").strip():
            tokens = _TOKEN.findall(text)
            if re.search(r"[\[*]", text) or len(tokens) > _MOST_TOKENS:
                raise SlurmError(
                    "--constraint with counts or brackets is not supported: use & and |"
                )
            known = {each: await self.feature(each) for each in set(tokens) - set("&|,()")}
            self.require(_expression(iter([*tokens, ")"]), known))
        for name in "nodelist", "exclude":
            if names := node_names(options, name):
                await self._by_name(name, names)

    def require(self, terms: Terms) -> None:
        self.terms = _both(self.terms, terms)

    async def feature(self, name: str) -> Terms:
        """A label's value, a label, or a flavor."""
        labels = {label for node in await self._pool.nodes() for label in node.labels.items()}
        found: Terms = [
            (Requirement(key, "In", (value,)),)
            for key, value in sorted(labels)
            if name.lower() in (feature_of(key, value).lower(), f"{key}={value}".lower())
        ]
        if not found and (flavor := (await self._pool.config()).flavors.get(name)):
            return [tuple(Requirement(k, "In", (v,)) for k, v in flavor.node_labels.items())]
        return found

    async def nodes(self) -> list[NodeStatus]:
        config = await self._pool.config()
        of_queue = nodes_of(queue_named(self.queue, config) or "", config, await self._pool.nodes())
        return [
            node
            for node in of_queue
            if any(all(r.holds_for(node.labels.get(r.key)) for r in term) for term in self.terms)
        ]

    async def _choose_queue(self, partitions: list[str], account: str | None) -> None:
        """An account that is a queue comes first, since that is whose quota the job uses."""
        if not (account or partitions[1:]):
            self.partition = next(iter(partitions), None)
            self.queue = self.partition or self.queue
            return
        config = await self._pool.config()
        queues = [name for name in partitions if queue_named(name, config)]
        self.partition = next(iter(queues or partitions), None)
        if account and queue_named(account, config):
            self.queue = account
            if partitions and not queues:
                kinds = [term for name in partitions for term in await self.feature(name)]
                if not kinds:
                    raise unknown_partition(partitions[0])
                self.require(kinds)
        elif queues:
            self.queue = queues[0]
            if account:
                warn(f"--account is ignored: there is no queue {account[:60]}")
            if partitions[1:]:
                warn(f"--partition: a job waits in one queue, and this one is in {self.queue}")
        elif partitions:
            raise unknown_partition(partitions[0])
        else:
            raise Rejected(
                "Invalid account or account/partition combination specified",
                f"--account {account} is no queue: there are {first_few(config.queues, 10)}",
            )

    async def _by_name(self, option: str, names: list[str]) -> None:
        """The scheduler tells nodes apart only by their labels."""
        nodes = {node.node: node for node in await self._pool.nodes()}
        if unknown := [name for name in names if name not in nodes]:
            raise Rejected("Invalid node name specified", f"--{option}: {first_few(unknown)}")
        keys = [{k for k, value in nodes[name].labels.items() if value == name} for name in names]
        if shared := set.intersection(*keys):
            is_wanted = option == "nodelist"
            self.require(
                [(Requirement(min(shared), "In" if is_wanted else "NotIn", tuple(names)),)]
            )
        elif option == "exclude" or len(names) < len(nodes):
            raise SlurmError(
                f"--{option} needs each node to have its name in a label: "
                f"start its agent with --label hostname={names[0]}"
            )


def unknown_partition(name: str) -> Rejected:
    return Rejected("Invalid partition name specified", f"invalid partition specified: {name}")


def _expression(tokens: Iterator[str], known: dict[str, Terms]) -> Terms:
    """From left to right, as Slurm reads it, up to a closing bracket."""
    found: Terms = [()]
    operator: str | None = "&"
    while operator in ("&", ",", "|"):
        token = next(tokens, ")")
        if not (terms := _expression(tokens, known) if token == "(" else known.get(token)):
            advice = f"--constraint: no node has {token[:60]!r}. `sinfo -o '%N %f'` shows theirs"
            raise Rejected("Invalid feature specification", advice)
        found = found + terms if operator == "|" else _both(found, terms)
        operator = next(tokens, None)
    if operator != ")":
        raise Rejected("Invalid feature specification", "write --constraint like a100&(ib|eth)")
    return found


def _both(first: Terms, second: Terms) -> Terms:
    if len(first) * len(second) > _MOST_TERMS:
        raise SlurmError(f"--constraint has over {_MOST_TERMS} alternatives: name fewer")
    return [one + other for one in first for other in second]
