"""The fold's state, and which of it has changed since it was last saved."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from berth.summary.ledger import (
    MAX_CLASSES,
    OTHER_CLASS,
    Account,
    Ledger,
    Meter,
    OpenWorkload,
    Tally,
)

_WORKLOADS_PER_PART = 1000
_TALLIES_PER_PART = 25


class FoldState:
    def __init__(self, saved: Iterable[Ledger] | None) -> None:
        """`saved` is a snapshot's parts and the later changes. With None, no changes are kept."""
        self.seq = 0
        self.time = 0
        self.first_time: int | None = None
        self.missed = self.skew = self.set_back = 0
        self.meters: dict[str, Meter] = {}
        self.queues: dict[str, Account] = {}
        self.classes: dict[str, Tally] = {}
        self.workloads: dict[str, OpenWorkload] = {}
        self.changed_queues: set[str] = set()
        self._changed_classes: set[str] = set()
        # Whether each changed workload is in a checkpoint. If it is not, it can vanish unsaid.
        self._changed_workloads: dict[str, bool] | None = None if saved is None else {}
        for part in saved or ():
            self._load(part)

    def ledger(self) -> Ledger:
        """The whole state, not copied."""
        workloads: dict[str, Any] = self.workloads
        return self._part(
            meters=self.meters, queues=self.queues, classes=self.classes, workloads=workloads
        )

    def changes(self) -> Iterator[Ledger]:
        """What changed since the last call or snapshot. Encode all before folding more."""
        workloads = {
            id_: self.workloads.get(id_)
            for id_, stored in (self._changed_workloads or {}).items()
            if stored or id_ in self.workloads
        }
        return self._parts(sorted(self.changed_queues), sorted(self._changed_classes), workloads)

    def snapshot(self) -> Iterator[Ledger]:
        """The whole state, in parts that each fit a message. Encode all before folding more."""
        return self._parts(list(self.queues), list(self.classes), self.ledger().workloads)

    def changed(self) -> tuple[list[str], list[str]]:
        """The queues and the classes that `changes` would give."""
        return sorted(self.changed_queues), sorted(self._changed_classes)

    def _parts(
        self, queues: list[str], classes: list[str], workloads: dict[str, OpenWorkload | None]
    ) -> Iterator[Ledger]:
        self.changed_queues.clear()
        self._changed_classes.clear()
        if self._changed_workloads:
            self._changed_workloads.clear()
        rest = iter(workloads.items())
        start = 0
        while True:
            end = start + _TALLIES_PER_PART
            part = self._part(
                meters={} if start else self.meters,
                queues={name: self.queues[name] for name in queues[start:end]},
                classes={name: self.classes[name] for name in classes[start:end]},
                workloads=dict(islice(rest, _WORKLOADS_PER_PART)),
            )
            if start and not (part.queues or part.classes or part.workloads):
                return
            yield part
            start = end

    def _part(self, **content: Any) -> Ledger:
        return Ledger(
            self.seq,
            self.time,
            self.first_time,
            self.missed,
            skew=self.skew,
            set_back=self.set_back,
            **content,
        )

    def _load(self, part: Ledger) -> None:
        self.seq, self.time, self.first_time = part.seq, part.time, part.first_time
        self.missed, self.skew, self.set_back = part.missed, part.skew, part.set_back
        self.meters.update(part.meters)
        self.queues.update(part.queues)
        self.classes.update(part.classes)
        for id_, workload in part.workloads.items():
            if workload is None:
                self.workloads.pop(id_, None)
            else:
                self.workloads[id_] = workload

    def _tallies(self, workload: OpenWorkload) -> tuple[Tally, Tally]:
        queue, class_ = workload.queue, workload.class_
        try:
            tallies = self.queues[queue].tally, self.classes[class_]
        except KeyError:
            return self._account(queue).tally, self._class(class_)
        self.changed_queues.add(queue)
        self._changed_classes.add(class_)
        return tallies

    def _account(self, name: str) -> Account:
        self.changed_queues.add(name)
        account = self.queues.get(name)
        if account is None:
            account = self.queues[name] = Account(Tally(name), self.time)
        return account

    def _class(self, name: str) -> Tally:
        tally = self.classes.get(name)
        if tally is None:
            name = name if len(self.classes) < MAX_CLASSES else OTHER_CLASS
            tally = self.classes.get(name) or self.classes.setdefault(name, Tally(name))
        self._changed_classes.add(name)
        return tally
