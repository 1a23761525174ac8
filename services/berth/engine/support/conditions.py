"""Wake conditions: gauges that must reach thresholds, joined by `all_of` and `any_of`.

A condition keeps its *form* apart from its thresholds. So the conditions of one form can be
indexed together, and if their lowest thresholds are not met, none of them is.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

Thresholds = tuple[int, ...]


class Gauge(Struct, frozen=True, cache_hash=True):
    """A number that work can wait for. Equal gauges are read once for all that wait."""

    def read(self) -> int:
        return 0

    def shared(self, threshold: int) -> "Condition":
        """What reaching `threshold` implies while its queue's own line and use stay as they are.

        A gauge of one queue should put it in gauges that many queues have in common.
        """
        return at_least(self, threshold)

    def for_all_users(self, threshold: int) -> "Condition":
        """The same while its user's work stays as it is, in gauges that users have in common."""
        return at_least(self, threshold)


class Readings(dict[Gauge, int]):
    """Reads each gauge when it is first needed, and counts the readings and the tests."""

    tests = 0

    def __missing__(self, gauge: Gauge) -> int:
        self.tests += 1
        reading = self[gauge] = gauge.read()
        return reading

    def take_cost(self) -> int:
        """In units of work, since the last call."""
        tests, self.tests = self.tests, 0
        return tests // 2


class Join(Struct, frozen=True, cache_hash=True):
    needs_all: bool
    parts: "tuple[Form, ...]"
    # How many gauges there are below it.
    width: int


Form = Gauge | Join


class Condition(Struct, frozen=True):
    form: Form
    # One for each gauge of the form, from left to right.
    thresholds: Thresholds

    def is_met(self, readings: Readings | None = None) -> bool:
        form = self.form
        if isinstance(form, Join):
            return meets(form, self.thresholds, Readings() if readings is None else readings)
        return (form.read() if readings is None else readings[form]) >= self.thresholds[0]

    def shared(self) -> "Condition":
        form = self.form
        if isinstance(form, Join):
            return _reword(form, iter(self.thresholds), "shared") if form.parts else self
        return form.shared(self.thresholds[0])

    def for_all_users(self) -> "Condition":
        return _reword(self.form, iter(self.thresholds), "for_all_users")

    def terms(self) -> Iterator[tuple[Gauge, int]]:
        return zip(_gauges(self.form), self.thresholds, strict=True)


ALWAYS = Condition(Join(True, (), 0), ())
NEVER = Condition(Join(False, (), 0), ())


class _Negated(Gauge, frozen=True):
    gauge: Gauge

    def read(self) -> int:
        return -self.gauge.read()


def at_least(gauge: Gauge, threshold: int) -> Condition:
    return Condition(gauge, (threshold,))


def below(gauge: Gauge, threshold: int) -> Condition:
    return Condition(_Negated(gauge), (1 - threshold,))


def known(is_met: bool) -> Condition:
    return ALWAYS if is_met else NEVER


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _join(conditions, ALWAYS, NEVER)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _join(conditions, NEVER, ALWAYS)


def meets(form: Form, thresholds: Thresholds, readings: Readings, at: int = 0) -> bool:
    if not isinstance(form, Join):
        return readings[form] >= thresholds[at]
    needs_all = form.needs_all
    for part in form.parts:
        if isinstance(part, Join):
            is_met = meets(part, thresholds, readings, at)
            at += part.width
        else:
            is_met = readings[part] >= thresholds[at]
            at += 1
        if is_met is not needs_all:
            return is_met
    return needs_all


def _join(conditions: Iterable[Condition], neutral: Condition, decisive: Condition) -> Condition:
    forms, only = [], neutral
    thresholds: list[int] = []
    for condition in conditions:
        if condition is decisive:
            return decisive
        if condition is not neutral:
            only = condition
            forms.append(condition.form)
            thresholds += condition.thresholds
    if len(forms) <= 1:
        return only
    return Condition(Join(neutral is ALWAYS, tuple(forms), len(thresholds)), tuple(thresholds))


def _reword(form: Form, thresholds: Iterator[int], method: str) -> Condition:
    if not isinstance(form, Join):
        condition: Condition = getattr(form, method)(next(thresholds))
        return condition
    parts = [_reword(part, thresholds, method) for part in form.parts]
    return all_of(parts) if form.needs_all else any_of(parts)


def _gauges(form: Form) -> Iterator[Gauge]:
    if isinstance(form, Join):
        for part in form.parts:
            yield from _gauges(part)
    else:
        yield form
