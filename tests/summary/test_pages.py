import json
import re

import pytest
from playwright.sync_api import expect

from berth.summary.compare import compare, write_comparison
from berth.summary.report import Report
from tests.sim.samples import config_of, job, queue_of
from tests.summary.streams import (
    GPU,
    HOSTILE_NAMES,
    Stream,
    hostile_stream,
    late_quotas,
    mostly_starved,
    queue,
    random_stream,
    worked_example,
)
from tests.support.browser import card, open_page
from tests.support.pools import wait_for_messages, write_topics

PHONE = {"width": 390, "height": 844}
LONG = "robotics-manipulation-research-group-in-the-western-data-centre-0"


def run_of(decisions, out=None, title="test"):
    report = Report(out, title=title, notes=["A line of credit."], is_compared=True)
    report.add(decisions)
    return report.finish()


def report_in(folder):
    return open_page((folder / "report.html").as_uri())


def test_the_report_shows_the_figures_and_a_queue_can_be_chosen(tmp_path):
    run_of(worked_example(), tmp_path)
    with report_in(tmp_path) as page:
        expect(page.locator(".tile strong")).to_have_text(["3", "55%", "26s", "1.85", "1", "41%"])
        expect(page.locator(".chart > svg")).to_have_count(3)
        expect(card(page, "Evictions by reason")).to_contain_text("Cohort reclamation")
        expect(card(page, "Chargeback by user").locator("tbody td")).to_have_text(
            ["ada", "a", "0.117", "95%", "bo", "b", "0.00556", "4.5%"]
        )
        expect(page.locator("footer")).to_contain_text("A line of credit.")

        card(page, "Queues").get_by_role("button", name="a", exact=True).click()
        expect(page.locator(".tile strong").nth(1)).to_have_text("105%")
        usage = card(page, "Usage against quota").locator(".chart")
        usage.hover(position={"x": 900, "y": 100})
        expect(usage.locator(".readout")).to_contain_text("Own quota: 4Borrowed: 2Quota: 4")


def test_a_report_of_a_thousand_queues_is_small_and_searchable(tmp_path):
    run_of(random_stream(0, steps=150, queues=1200), tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 6 << 20
    with report_in(tmp_path) as page:
        queues = card(page, "Queues")
        expect(queues.locator("tbody tr")).to_have_count(12)
        queues.get_by_role("button", name="Next").click()
        expect(queues).to_contain_text("13 to 24 of 1,")
        queues.get_by_role("searchbox").fill("q117")
        queues.get_by_role("button", name="Queue", exact=True).click()
        expect(queues.locator("tbody tr").first).to_contain_text("q117")
        page.get_by_label("Resource").select_option("memory")
        expect(card(page, "Chargeback by queue")).to_contain_text("memory GiB-hours")


def test_names_stay_plain_text_in_the_report(tmp_path):
    run_of(hostile_stream(), tmp_path, title="</title><script>alert(1)</script>")
    with report_in(tmp_path) as page:
        for index in range(len(HOSTILE_NAMES)):
            page.get_by_label("Resource").select_option(index=index)
            card(page, "Queues").locator("tbody button").nth(index).click()
        for title in "Queues", "Classes":
            expect(card(page, title)).to_contain_text("<script>alert(1)</script>")
            expect(card(page, title)).to_contain_text("\\u001b[31mred")
        assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
        assert "NaN" not in page.locator("body").inner_text()


@pytest.mark.parametrize(
    ("stream", "text"),
    [
        (Stream(), "No wait was measured."),
        (Stream().config(0, a={}).queued(0, "w"), "No workload has been admitted."),
    ],
)
def test_a_report_with_nothing_to_draw_says_so(tmp_path, stream, text):
    run_of(stream, tmp_path)
    with report_in(tmp_path) as page:
        expect(card(page, "Waits by class")).to_contain_text(text)
        assert "NaN" not in page.locator("body").inner_text()


def test_a_comparison_has_plots_and_verdicts(tmp_path):
    runs = {
        "whole": run_of(worked_example()),
        "<b>cut</b>": run_of(worked_example()[:5]),
        "other": run_of(hostile_stream()),
        "empty": run_of([]),
    }
    write_comparison(tmp_path, compare(runs), runs, title="test")
    with report_in(tmp_path) as page:
        expect(page.locator(".chart > svg")).to_have_count(3)
        expect(card(page, "All workloads")).to_contain_text("<b>cut</b>")
        rows = card(page, "Queues").locator("tbody tr", has_text="<b>cut</b>")
        expect(rows.filter(has_text="loses").locator("td:first-child")).to_have_text(["b"])
        assert "NaN" not in page.locator("body").inner_text()


def cells(page, title, row):
    """A row of a card's table, by the columns' headings."""
    table = card(page, title)
    texts = table.locator("tbody tr").nth(row).locator("td").all_inner_texts()
    texts = [text.lstrip("▲▼\u2002") for text in texts]
    return dict(zip(table.locator("th").all_inner_texts(), texts, strict=True))


def test_a_comparison_has_each_users_hours(tmp_path):
    runs = {"one": run_of(worked_example()), "two": run_of(worked_example())}
    write_comparison(tmp_path, compare(runs), runs, title="test")
    with report_in(tmp_path) as page:
        rows = [cells(page, "Users", row) for row in range(6)]
    hours = {row["User"]: row["CPU-hours"] for row in rows}
    assert (hours["ada"], hours["bo"]) == ("0.117", "0.00556")


def is_whole_on_screen(locator):
    """Sideways, with nothing cut off."""
    return locator.evaluate(
        """(node) => {
          const range = document.createRange();
          range.selectNodeContents(node);
          const text = range.getBoundingClientRect();
          const boxes = [node.closest("td, li, .bars > span"), node.closest(".scroll, .card")];
          return text.right <= innerWidth && boxes.map((box) => box.getBoundingClientRect())
            .every((box) => box.left - 1 <= text.left && text.right <= box.right + 1);
        }"""
    )


def read_at_the_right_end(page, title):
    chart = card(page, title).locator(".chart")
    chart.hover(position={"x": chart.bounding_box()["width"] - 2, "y": 50})
    return chart.locator(".readout")


def test_a_comparison_shows_rejected_and_killed_work_beside_each_team(berth, tmp_path):
    teams = [f"{LONG}1", f"{LONG}2"]
    jobs = [job(f"j{n}", 0, 10 if n < 32 else 100, teams[0]) for n in range(406)]
    jobs.append(job("other", 0, 10, teams[1]))
    (tmp_path / "jobs").write_text("\n".join(map(json.dumps, jobs)))
    changes = {"today": {}, "short": {"maxPending": 240}, LONG: {"maxRuntimeSeconds": 50}}
    for name, change in changes.items():
        queues = {teams[0]: queue_of(4, **change), teams[1]: queue_of(1)}
        (tmp_path / f"{name}.json").write_text(json.dumps(config_of(**queues)))
    configs = [f"--config={name}.json" for name in changes]
    printed = berth.run("simulate", "jobs", *configs, "--out", ".", cwd=tmp_path).stdout
    assert printed.count(f"who gains: nobody\n  who loses: class default, queue {teams[0]}\n") == 2

    with report_in(tmp_path) as page:
        rows = [cells(page, "Queues", row) for row in range(3)]
        assert [(r["Verdict"], r["Workloads"], r["Rejected"], r["Killed"]) for r in rows] == [
            ("", "406", "0", "0"),
            ("loses", "406", "166", "0"),
            ("loses", "406", "0", "374"),
        ]
        expect(card(page, "With short")).to_contain_text("166 newly rejected (QueueFull)")
        expect(card(page, f"With {LONG}")).to_contain_text("374 newly killed at a run time limit")
        expect(read_at_the_right_end(page, "Waits")).to_contain_text("today: 100%short: 59%")

        page.set_viewport_size(PHONE)
        row = card(page, "Queues").locator("tbody tr").nth(2)
        for place in row, card(page, "With short").get_by_role("listitem"):
            assert is_whole_on_screen(place.get_by_text(teams[0]))
            assert is_whole_on_screen(place.get_by_text("loses"))
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("stream", "tile", "quota"),
    [
        (late_quotas(), "77%mean 114 of 148peak 114148 is the quota's mean: it ends at 200", "148"),
        (
            Stream()
            .config(0, a=queue(cpu=8))
            .queued(0, "w")
            .admitted(0, "w", cpu=2)
            .config(50, a={})
            .finished(100, "w"),
            "50%mean 2 of 4peak 24 is the quota's mean: there is none at the end",
            "4",
        ),
        (
            Stream()
            .config(0, a=queue(cpu=0))
            .queued(0, "w")
            .admitted(0, "w", cpu=2)
            .queued(9, "x"),
            "Mean CPU in use2peak 2a quota of 0",
            "0",
        ),
    ],
    ids=["late", "ended", "zero"],
)
def test_a_share_of_quota_agrees_with_the_numbers_beside_it(tmp_path, stream, tile, quota):
    run_of(stream, tmp_path)
    with report_in(tmp_path) as page:
        expect(page.locator(".tile").nth(1)).to_contain_text(tile)
        row = cells(page, "Queues", 0)
        assert row.get("Mean quota", row.get("Quota")) == quota


def test_the_chart_of_waits_counts_work_that_never_started(tmp_path):
    run_of(mostly_starved(), tmp_path)
    with report_in(tmp_path) as page:
        waits = card(page, "Waits by class")
        expect(waits).to_contain_text("small: 52 of 953 started")
        expect(read_at_the_right_end(page, "Waits by class")).to_contain_text("small: 5.5%")
        heights = (
            "(svg) => [...svg.querySelectorAll('path, .cursor')].map((e) => e.getBBox().height)"
        )
        curve, axis = waits.locator(".chart > svg").evaluate(heights)
        assert curve / axis == pytest.approx(52 / 953, abs=0.002)


def test_a_report_opens_on_gpus_that_came_late_and_does_not_count_an_ignored_resource(tmp_path):
    settings = {"ignoredResources": ["cpu"]}
    stream = Stream().config(0, settings=settings, a=queue(cpu=128))
    stream.queued(0, "early").admitted(0, "early", flavors={"pods": "rf"}, cpu=128)
    stream.config(90, settings=settings, a=queue(cpu=128, **{GPU: 8}))
    run_of(stream.queued(90, "w").admitted(90, "w", **{GPU: 1}).finished(100, "w"), tmp_path)
    with report_in(tmp_path) as page:
        expect(page.get_by_label("Resource")).to_have_value(GPU)
        page.get_by_label("Resource").select_option("cpu")
        expect(page.locator(".tile").nth(1)).to_have_text(
            "CPU in use–not counted: it is in ignoredResources"  # noqa: RUF001
        )
        assert not re.search(r"(?<![\d.])0%", card(page, "Queues").inner_text())


def test_the_keyboard_keeps_its_place(tmp_path):
    run_of(random_stream(0, steps=100, queues=14), tmp_path)
    with report_in(tmp_path) as page:
        page.set_viewport_size(PHONE)
        queues = card(page, "Queues")
        heading = queues.get_by_role("button", name="Evictions")
        heading.focus()
        for order in "descending", "ascending":
            page.keyboard.press("Enter")
            expect(queues.locator(f"th[aria-sort={order}]")).to_have_text("Evictions")
            expect(heading).to_be_focused()
            expect(heading).to_be_in_viewport()

        queues.get_by_role("button", name="Next").press("Enter")
        expect(queues.get_by_role("button", name="Previous")).to_be_focused()

        chosen = queues.locator("tbody button").first
        chosen.press("Enter")
        expect(page.get_by_role("button", name="Show all queues")).to_be_focused()
        page.keyboard.press("Escape")
        expect(page.locator("header")).to_contain_text("14 queues")
        expect(chosen).to_be_focused()

        queues.get_by_role("searchbox").fill("q1")
        page.keyboard.press("Escape")
        expect(queues.get_by_role("searchbox")).to_be_focused()

        page.get_by_label("Resource").press("ArrowDown")
        expect(card(page, "Chargeback by queue")).to_contain_text("memory GiB-hours")
        expect(page.get_by_label("Resource")).to_be_focused()


def test_borrowing_has_stripes_and_a_figure_and_long_names_are_whole(tmp_path):
    names = [f"{LONG}1", f"{LONG}2"]
    stream = Stream().config(0, **{name: queue(cpu=4) for name in names})
    stream.queued(0, "w", names[0], names[0], user=names[0]).admitted(0, "w", cpu=8)
    # It borrowed, though its mean is within its quota.
    run_of(stream.evicted(10, "w").requeued(10, "w").finished(100, "w"), tmp_path)
    with report_in(tmp_path) as page:
        row = cells(page, "Queues", 0)
        assert (row["Of quota"], row["Borrowed"]) == ("20%", "50%")
        usage = card(page, "Usage against quota")
        expect(usage.locator("path[fill='url(#stripes)']")).to_have_count(1)
        key = usage.locator(".legend span", has_text="Borrowed").locator("i")
        for striped in key, card(page, "Queues").locator(".meter i").nth(1):
            expect(striped).to_have_css("background-image", re.compile("repeating-linear"))

        for size in {"width": 1280, "height": 900}, PHONE:
            page.set_viewport_size(size)
            for title in "Queues", "Classes", "Wasted work", "Chargeback by queue":
                assert is_whole_on_screen(card(page, title).get_by_text(names[0])), title
            page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_a_pools_report_and_comparison_count_the_work_that_is_lost(berth, bus, tmp_path):
    def apply(config):
        write_topics(bus, config=[("config", {"type": "config.applied", "config": config})])

    berth.start("scheduler", bus=bus)
    apply(config_of(a=queue_of(1), b=queue_of(2)))
    wait_for_messages(bus, "decisions", type="config.accepted")
    jobs = [job(f"j{n}", 0, 3600, priority=n // 5) for n in range(8)] + [job("b", 0, 3600, "b")]
    write_topics(bus, workloads=[(each["id"], each) for each in jobs])
    wait_for_messages(bus, "decisions", 9, type="workload.queued")
    wait_for_messages(bus, "decisions", 2, type="workload.admitted")
    apply(config_of(a=queue_of(1), b=queue_of(200)))
    wait_for_messages(bus, "decisions", 2, type="config.accepted")

    berth.run("report", "--out", tmp_path, "--until", "now", bus=bus)
    with report_in(tmp_path) as page:
        expect(card(page, "Waits by class")).to_contain_text("default: 2 of 9 started")
        tile = page.locator(".tile").nth(1).inner_text()
        figures = re.search(r"([\d.]+)%\s+mean ([\d.]+) of ([\d.]+)", tile)
        share, mean, quota = map(float, figures.groups())
        assert share == pytest.approx(100 * mean / quota, rel=0.06, abs=0.06)
        assert "it ends at 201" in tile

    (tmp_path / "new.json").write_text(json.dumps(config_of(a=queue_of(1, maxPriority=0))))
    options = "--config", tmp_path / "new.json", "--out", tmp_path / "what-if"
    printed = berth.run("replay", *options, bus=bus).stdout
    assert "who gains: nobody\n  who loses: class default, queue a, queue b\n" in printed
    with report_in(tmp_path / "what-if") as page:
        page.set_viewport_size(PHONE)
        items = card(page, "With new").get_by_role("listitem")
        expect(items).to_contain_text(
            ["losesa3 newly rejected (NotAllowed)", "losesb1 newly rejected (UnknownQueue)"]
        )
