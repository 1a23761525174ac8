"""`report.html`: the figures, styles and scripts in one file of bounded size."""

import heapq
import html
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from berth.model.quantity import Amount
from berth.model.summaries import Summary
from berth.model.text import plain
from berth.summary.figures import main_resource
from berth.summary.run import Run
from berth.summary.timeline import Series
from berth.wire.codec import encode

# The page shows the largest so many. The files beside it have them all.
_MOST_QUEUES = 2000
_MOST_USERS = 2000

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · Berth</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This report is drawn by its own script. The files beside it have the figures.</noscript>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def asset(*names: str) -> str:
    folder = files("berth.summary") / "assets"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


def write_page(path: Path, script_name: str, title: str, data: object) -> None:
    style, script = asset("base.css"), asset("format.js", "widgets.js", "charts.js", script_name)
    policy = (
        f"default-src 'none'; img-src data:; style-src {_pin(style)}; script-src {_pin(script)}"
    )
    page = _PAGE.format(
        policy=policy,
        title=html.escape(plain(title)),
        style=style,
        # Without a `<`, no name can end the element that holds the data.
        data=encode(data).decode().replace("<", "\\u003c"),
        script=script,
    )
    path.write_text(page, encoding="utf-8")


def write_report_page(path: Path, run: Run, title: str, notes: Sequence[str]) -> None:
    summary = run.summary
    resource = main_resource(summary.pool)
    queues = heapq.nlargest(_MOST_QUEUES, summary.queues.values(), key=lambda each: each.submitted)
    users = _users(summary)
    data = {
        "title": title,
        "notes": notes,
        "missed": summary.missed_decisions,
        "resource": resource,
        "pool": summary.pool,
        "classes": list(summary.classes.values()),
        "classWaits": [run.class_waits[name] for name in summary.classes],
        "queues": queues,
        "omittedQueues": len(summary.queues) - len(queues),
        "users": heapq.nlargest(_MOST_USERS, users, key=lambda row: row[2].get(resource or "", 0)),
        "omittedUsers": max(0, len(users) - _MOST_USERS),
        "boundaries": run.boundaries,
        "poolSeries": series_for_page(run.pool),
        "queueSeries": [
            series_for_page(run.queues[queue.queue]) if queue.queue in run.queues else None
            for queue in queues
        ],
    }
    write_page(path, "report.js", title, data)


def series_for_page(series: Series) -> dict[str, object]:
    resources = {
        name: [_rounded(each.used), _rounded(each.borrowed), _rounded(each.nominal)]
        for name, each in series.resources.items()
    }
    return {"pending": _rounded(series.pending), "resources": resources}


def _rounded(values: list[float]) -> list[float]:
    """No more digits than a chart can show."""
    return [
        round(value) if value >= 1000 or value.is_integer() else float(f"{value:.3g}")
        for value in values
    ]


def _users(summary: Summary) -> list[tuple[str, str, dict[str, Amount]]]:
    return [
        (queue, user, usage)
        for queue, users in summary.used_seconds_by_user.items()
        for user, usage in users.items()
    ]


def _pin(content: str) -> str:
    return f"'sha256-{b64encode(sha256(content.encode()).digest()).decode()}'"
