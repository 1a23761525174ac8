"""`berth why`: the answer, then the evidence, then what would help."""

from collections.abc import Iterator

import click

from berth.cli.commands.shared.pool import look_at
from berth.cli.options.common import json_option, pool_options
from berth.cli.rendering.terminal import print_json, say
from berth.cli.rendering.wording import excluded_because, local_time, pods_on_nodes
from berth.client.target import Target
from berth.model.decisions import ArrayFinished, Finished, Rejected
from berth.model.explanation import Ahead, Explanation
from berth.model.text import counted, first_few
from berth.model.timetext import format_duration


@click.command()
@click.argument("workload_id", metavar="ID")
@json_option
@pool_options
def why(workload_id: str, as_json: bool, target: Target) -> None:
    """Explain why a workload waits, runs, was evicted or was rejected, and what would help.

    For an array it counts the tasks, and for work that depends on other work it goes on to the
    first ancestor that is really stuck.

    With --json, a workload that was rejected, or has been forgotten, gives its last decision.
    """
    found = look_at(target, lambda pool: pool.queries.explain(workload_id))
    if as_json:
        print_json([found])
    elif isinstance(found, Rejected):
        say(f"{found.id} was rejected at {local_time(found.time)}: {found.reason}.")
        say(f"  {found.message}")
        say("Its id can be used again.")
    elif isinstance(found, Finished):
        say(f"{found.id} finished at {local_time(found.time)}: {found.outcome}.")
        for line in _cause(found):
            say(line)
        say(f"`berth watch --no-follow --id {found.id}` shows its history.")
    elif isinstance(found, ArrayFinished):
        say(f"{found.id} finished at {local_time(found.time)}: {found.counts}.")
        if found.cancelled_by:
            say(f"  It was cancelled by {found.cancelled_by}.")
    else:
        for line in _lines(found):
            say(line)


def _cause(end: Finished) -> Iterator[str]:
    if end.cancelled_by:
        yield f"  It was cancelled by {end.cancelled_by}."
    if end.exit_code:
        yield f"  Its exit code was {end.exit_code}."
    if end.reason or end.message:
        yield f"  {': '.join(filter(None, (end.reason, end.message)))}"


def _lines(found: Explanation) -> Iterator[str]:
    yield found.summary
    yield f"  {_standing(found)}"
    sections = {
        "Ahead": [", ".join(map(_part_of_line, found.ahead))] if found.ahead else [],
        "Order": found.standing,
        "Next": _next(found),
        "Wants": _wants(found),
        "Gates": [", ".join(found.gates)] if found.gates else [],
        "Runs on": [pods_on_nodes(found.nodes)] if found.nodes else [],
        "Quota": _quota(found),
        "Nodes": _nodes(found),
        "Preempt": [found.preemption] if found.preemption else [],
        "Awaits": [first_few(found.waits_for, 5)] if found.waits_for else [],
        "Cause": [found.root_cause] if found.root_cause else [],
        "Used": _used(found),
        "History": [f"{local_time(entry.time)} {entry.message}" for entry in found.history],
    }
    for heading, lines in sections.items():
        for index, line in enumerate(lines):
            yield f"  {'' if index else heading:<7} {line}"
    yield from (each for each in found.remedies if each not in found.operator_remedies)
    yield from (f"For an operator: {each}" for each in found.operator_remedies)
    if found.state == "finished" and found.counts and found.counts.failed:
        yield f"`berth retry {found.id}` runs again the tasks that did not succeed."


def _standing(found: Explanation) -> str:
    text = f"Queue {found.queue}, priority {found.priority}"
    if found.position is not None:
        text += f", {_ordinal(found.position)} of {found.line_length:,} in line"
    text += f". Submitted {format_duration(found.time - found.submitted_time)} ago"
    if found.waiting_since is not None and found.attempt:
        text += f"; this wait began {format_duration(found.time - found.waiting_since)} ago"
    return f"{text}."


def _part_of_line(ahead: Ahead) -> str:
    more = f" and {ahead.workloads - 1:,} more" if ahead.workloads > 1 else ""
    return f"{ahead.first}{more}" + (f" of {ahead.user}" if ahead.user else "")


def _ordinal(number: int) -> str:
    last = 0 if number % 100 in (11, 12, 13) else number % 10
    return f"{number:,}" + {1: "st", 2: "nd", 3: "rd"}.get(last, "th")


def _wants(found: Explanation) -> Iterator[str]:
    for want in found.wants:
        least = f" (at least {want.min_count:,})" if want.min_count else ""
        each = f", {'each ' if want.count > 1 else ''}{want.requests}" if want.requests else ""
        yield f"{want.pod_set}: {counted(want.count, 'pod')}{least}{each}"


def _quota(found: Explanation) -> Iterator[str]:
    for finding in found.quota:
        subject = (finding.pod_set if len(found.wants) > 1 else None, finding.flavor)
        prefix = " in ".join(filter(None, subject))
        yield f"{prefix}: {finding.message}" if prefix else finding.message


def _nodes(found: Explanation) -> Iterator[str]:
    for finding in found.node_findings:
        # Only quotas make flavors matter.
        flavors = f" as {', '.join(finding.flavors)}" if finding.flavors and found.quota else ""
        yield (
            f"{finding.usable:,} of {finding.total:,} can take a pod of {finding.pod_set}"
            f"{flavors}, with room for {finding.fitted:,} of the {finding.needed:,} needed."
            + (" The others:" if finding.excluded else "")
        )
        for group in finding.excluded:
            yield f"{group.nodes:>4,}  {excluded_because(group)}"


def _used(found: Explanation) -> Iterator[str]:
    if usage := found.usage:
        parts = []
        if usage.cpu_seconds is not None:
            parts.append(f"CPU time {usage.cpu_seconds:,.2f} s")
        if usage.peak_memory_bytes is not None:
            parts.append(f"peak memory {usage.peak_memory_bytes / (1 << 20):,.1f} MiB")
        yield f"{', '.join(parts)}, in the last attempt that ended"


def _next(found: Explanation) -> Iterator[str]:
    if found.not_before_time is not None:
        yield f"It may not start before {local_time(found.not_before_time)}"
    if found.reserved_from is not None:
        if found.reserved_from > found.time:
            delay = format_duration(found.reserved_from - found.time)
            # A line with an order of its own may go by `promiseAfterSeconds`.
            setting = "" if found.standing else " (reserveAfterSeconds)"
            yield f"Room will be held for it in {delay}{setting}"
        else:
            yield f"Room has been held for it since {local_time(found.reserved_from)}"
    if found.latest_start is not None:
        delay = format_duration(found.latest_start - found.time)
        yield f"It starts by {local_time(found.latest_start)} at the latest, in {delay}"
    elif found.likely_start is not None:
        delay = format_duration(found.likely_start - found.time)
        yield f"Going by the time limits, it is likely to start in {delay}"
