"""Every relative link in the README and under docs/ leads to a file, and to its heading."""

import re
from urllib.parse import unquote

import pytest

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)


def anchors(page):
    """The names that GitHub gives to headings."""
    headings = re.findall(r"^#+ +(.+)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        file, _, anchor = unquote(link).partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert list(broken_links(page)) == []


def test_every_source_file_that_the_internals_name_exists():
    files = *ROOT.iterdir(), *(ROOT / "services").rglob("*"), *(ROOT / "tests").rglob("*")
    paths = [path.as_posix() for path in files]
    internals = [ROOT / "docs/architecture.md", *(ROOT / "docs/internals").glob("*.md")]
    text = "".join(page.read_text() for page in internals)
    named = set(re.findall(r"`([\w/-]+)(/|\.py|\.js|\.json|\.sql)`", text))
    names = ["/" + (stem + end).rstrip("/") for stem, end in named]
    assert [name for name in names if not any(path.endswith(name) for path in paths)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `why` command\n[ok](a.md#the-why-command) [far](https://example.com/x) `f[0](x)`\n"
        "[`b`](b.md) ![picture](c.png) [heading](#why)\n"
    )
    assert list(broken_links(page)) == ["b.md", "c.png", "#why"]
