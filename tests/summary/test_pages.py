import pytest
from playwright.sync_api import expect

from berth.summary.compare import write_comparison
from berth.summary.report import Report
from tests.summary.streams import (
    HOSTILE_NAMES,
    Stream,
    hostile_stream,
    random_stream,
    worked_example,
)
from tests.support.browser import card, open_page


def run_of(decisions, out=None, title="test"):
    report = Report(out, title=title, notes=["A line of credit."])
    report.add(decisions)
    return report.finish()


def report_in(folder):
    return open_page((folder / "report.html").as_uri())


def test_the_report_shows_the_figures_and_a_queue_can_be_chosen(tmp_path):
    run_of(worked_example(), tmp_path)
    with report_in(tmp_path) as page:
        expect(page.locator(".tile strong")).to_have_text(["3", "55%", "26s", "1.85", "1", "41%"])
        expect(page.locator(".chart svg")).to_have_count(3)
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


@pytest.mark.parametrize("stream", [Stream(), Stream().config(0, a={}).queued(0, "w")])
def test_a_report_with_nothing_to_draw_says_so(tmp_path, stream):
    run_of(stream, tmp_path)
    with report_in(tmp_path) as page:
        expect(card(page, "Waits by class")).to_contain_text("No workload has been admitted.")
        assert "NaN" not in page.locator("body").inner_text()


def test_a_comparison_has_plots_and_verdicts(tmp_path):
    runs = {
        "whole": run_of(worked_example()),
        "<b>cut</b>": run_of(worked_example()[:5]),
        "other": run_of(hostile_stream()),
        "empty": run_of([]),
    }
    write_comparison(tmp_path, runs, title="test")
    with report_in(tmp_path) as page:
        expect(page.locator(".chart svg")).to_have_count(3)
        expect(card(page, "All workloads")).to_contain_text("<b>cut</b>")
        rows = card(page, "Queues").locator("tbody tr", has_text="<b>cut</b>")
        expect(rows.locator("td:last-child")).to_have_text(["gains", "loses"])
        assert "NaN" not in page.locator("body").inner_text()
