"""Patching the document, against random trees."""

from importlib.resources import files

from berth.summary.page import asset
from tests.support.browser import chromium

CHECK = """() => {
  let seed = 17;
  const below = (count) => (seed = (seed * 48271) % 2147483647) % count;
  const some = (most, make) => Array.from({ length: below(most + 1) }, make);
  const tree = (depth) => !depth || !below(3) ? some(4, () => "ab "[below(3)]).join("")
    : h(["p", "b"][below(2)], {
      "data-key": below(2) ? below(3) : null, class: [null, "x"][below(2)],
      title: [null, "t", "u"][below(3)], style: below(3) ? {} : { width: `${below(3)}px` },
    }, some(5, () => tree(depth - 1)));

  for (let round = 0; round < 500; round++) {
    const content = some(8, () => tree(3));
    content.splice(below(content.length + 1), 0, h("button", {}, "stays"));
    const wanted = h("body", {}, content).cloneNode(true);
    patch(document.body, content);
    if (!document.body.isEqualNode(wanted)) return `round ${round} differs`;
    const button = document.querySelector("button");
    if (!round) {
      button.focus();
      getSelection().selectAllChildren(button);
    }
    const isKept = document.activeElement === button && `${getSelection()}` === "stays";
    if (!isKept) return `round ${round} lost the focus or the selection`;
  }
  return "alike";
}"""


def test_the_document_becomes_the_new_tree_and_what_is_in_use_stays():
    script = (files("berth.server") / "assets" / "patch.js").read_text()
    with chromium() as browser:
        page = browser.new_page()
        page.add_script_tag(content=asset("format.js", "widgets.js") + script)
        assert page.evaluate(CHECK) == "alike"
