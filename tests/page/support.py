"""A pool with a server, and what a user does on its page."""

from playwright.sync_api import expect

from tests.support.browser import card
from tests.support.processes import wait_until
from tests.support.server import Server

GPU = "nvidia.com/gpu"
DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 800}


class Pool(Server):
    def __init__(self, berth, bus, config, *options):
        self.berth = berth
        self.scheduler = berth.start("scheduler", bus=bus)
        super().__init__(berth, bus, *options)
        self.configure(config)

    def send(self, *events, user=None):
        """As an admin, unless a `user` is given."""

        def answered():
            route = "POST", "/events", events
            reply = self.call(user, *route) if user else self.admin(*route)
            return None not in reply.json["answers"] and reply.json["answers"]

        return wait_until(answered)

    def state(self, id):
        found = self.admin("GET", f"/workloads/{id}").json
        return found.get("outcome") or found.get("state")

    def wait_for(self, id, *states):
        wait_until(lambda: self.state(id) in states, what=f"{id} to be {states}", interval=0.1)

    def finish(self, id, outcome="Succeeded", attempt=1, **more):
        self.wait_for(id, "admitted", "running")
        self.send(
            {"type": "workload.completed", "id": id, "attempt": attempt, "outcome": outcome} | more
        )


def job(id, queue, requests=None, *, on=None, **more):
    """`on` is the name of a node that `node` made."""
    pods = {"requests": requests or {"cpu": 1}} | ({"nodeSelector": {"host": on}} if on else {})
    return {"type": "workload.submitted", "id": id, "queue": queue, "podSets": [pods]} | more


def node(name, capacity, **more):
    stats = {"type": "node.stats", "node": name, "capacity": capacity, "labels": {"host": name}}
    return stats | {"static": True} | more


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in", exact=True).click()


def show(page, place):
    page.evaluate("place => { location.hash = place }", place)


def search(page, text):
    page.get_by_role("searchbox", name="Search jobs").fill(text)
    expect(page.get_by_role("heading", level=1)).to_contain_text(text)
    return rows(page, "Jobs")


def rows(page, title):
    return card(page, title).locator("tbody tr")


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def tile(page, label):
    return page.locator(".tile", has_text=label)


def is_whole(locator):
    """Whether all of its text is drawn, inside the window and every box that could clip it."""
    return locator.evaluate(
        """node => {
          const range = new Range();
          range.selectNodeContents(node);
          const text = range.getBoundingClientRect();
          for (let box = node; box; box = box.parentElement) {
            const { left, right, top, bottom } = box.getBoundingClientRect();
            const isInside = text.left >= left - 1 && text.right <= right + 1
              && text.top >= top - 1 && text.bottom <= bottom + 1;
            if (getComputedStyle(box).overflow !== "visible" && !isInside) return false;
          }
          return text.width > 0 && text.left >= 0 && text.right <= innerWidth;
        }"""
    )
