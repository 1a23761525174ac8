"""Watches, pages, conflicts, throttling and outages."""

import asyncio
import json

from aiohttp import web

from berth.executors.kubernetes import api
from tests.backends.contract import serving
from tests.support.kubernetes import job
from tests.support.processes import eventually


def watches_jobs(seen):
    return seen.path.endswith("/jobs") and "watch" in seen.query


def lists_of_jobs(proxy):
    return [s for s in proxy.seen if s.path.endswith("/jobs") and "watch" not in s.query]


def once(condition, act):
    """A hook of the proxy that acts on the first request of a kind."""
    done = []

    def hook(seen):
        if done or not condition(seen):
            return None
        done.append(seen)
        return act(seen)

    hook.done = done
    return hook


async def test_a_list_is_read_page_by_page_and_again_if_it_expires(pool, lab, proxy, monkeypatch):
    monkeypatch.setattr(api, "_PAGE", 2)
    await lab.configure(paused=True)
    ids = [lab.create(f"job-{number}") for number in range(5)]
    proxy.before = once(
        lambda s: s.path.endswith("/jobs") and "continue" in s.query,
        lambda _: web.Response(status=410),
    )
    async with serving(lab):
        await pool.until("decisions", 5, type="workload.queued")
    assert [each["id"] for each in await pool.events("decisions", type="workload.queued")] == ids
    assert ["continue" in s.query for s in lists_of_jobs(proxy)] == [False, True, False, True, True]


async def test_a_cut_watch_goes_on_from_where_it_was(pool, lab, proxy):
    await lab.configure()
    async with serving(lab):
        await pool.started(lab.create("a"))
        proxy.cut_watches()
        await pool.started(lab.create("b"))
    first, second = [seen.query for seen in filter(watches_jobs, proxy.seen)]
    assert int(second["resourceVersion"]) > int(first["resourceVersion"])
    assert second["allowWatchBookmarks"] == "true" and len(lists_of_jobs(proxy)) == 1


async def test_a_watch_goes_on_from_its_bookmark(kubernetes, pool, lab, proxy):
    """The server sends one only when it likes, so the proxy sends one in the server's form."""
    versions = []

    def bookmark(_):
        versions.append(kubernetes.namespace().create(job("a", "q"))["metadata"]["resourceVersion"])
        empty = {"template": {"metadata": {}, "spec": {"containers": None}}}
        mark = {"metadata": {"resourceVersion": versions[0]}, "spec": empty, "status": {}}
        return web.Response(text=json.dumps({"type": "BOOKMARK", "object": mark}) + "\n")

    await lab.configure()
    proxy.before = once(watches_jobs, bookmark)
    async with serving(lab):
        await eventually(lambda: versions)
        await pool.started(lab.create("a"))
    _, second = filter(watches_jobs, proxy.seen)
    assert second.query["resourceVersion"] == versions[0] and len(lists_of_jobs(proxy)) == 1


async def test_after_an_outage_it_lists_again_and_finds_what_it_missed(
    kubernetes, pool, lab, proxy
):
    """A server that has just started answers the old watch with 410 Gone."""
    await lab.configure()
    async with serving(lab):
        stays, goes = lab.create("stays"), lab.create("goes")
        await pool.started(stays), await pool.started(goes)
        proxy.before = lambda seen: web.Response(status=503)
        proxy.cut_watches()
        lab.namespace.delete("goes")
        new = lab.create("new")
        await eventually(lambda: not lab.namespace.pods("goes"))
        kubernetes.stop_api_server()
        await asyncio.to_thread(kubernetes.start_api_server)
        proxy.before = lambda seen: None

        await pool.decided("finished", goes, outcome="Cancelled")
        await pool.started(new)
    assert len(lists_of_jobs(proxy)) > 1
    assert await pool.story_of(stays) == ["queued", "admitted"]


async def test_a_write_never_lands_on_a_job_that_has_changed(pool, lab, proxy):
    await lab.configure(cpus=1)
    id = lab.create("a", parallelism=1, completions=2)
    grow = {"spec": {"parallelism": 2}}
    proxy.before = once(
        lambda s: s.method == "PATCH", lambda _: lab.namespace.patch("a", grow) and None
    )
    async with serving(lab):
        await pool.decided("admitted", id)
        await lab.says("a", "ExceedsMaxQuota")
    assert await lab.starts("a") == 0


async def test_it_is_silent_for_as_long_as_the_server_asks(pool, lab, proxy):
    await lab.configure()
    busy = web.Response(status=429, headers={"Retry-After": "2"})
    proxy.before = hook = once(lambda seen: seen.method == "PATCH", lambda _: busy)
    async with serving(lab):
        await pool.started(lab.create("a"))
    refused, again, *_ = [seen for seen in proxy.seen if seen.method == "PATCH"]
    assert refused is hook.done[0] and again.time - refused.time >= 2


async def test_it_keeps_to_its_own_limit(pool, lab, proxy):
    await lab.configure(cpus=20)
    lab.requests_per_second = 10
    lab.kubelet.stuck = {f"job-{number}" for number in range(20)}
    for name in lab.kubelet.stuck:
        lab.create(name)
    async with serving(lab):
        await eventually(lambda: len(lab.namespace.pods()) == 20)
    # A second's worth may go at once, and the first request may have been slow to arrive.
    assert len(proxy.seen) <= 10 * (2 + proxy.seen[-1].time - proxy.seen[0].time) - 5


async def test_an_expired_token_is_read_again(kubernetes, pool, lab, proxy):
    await lab.configure()
    kubernetes.write_kubeconfig(lab.kubeconfig, "expired", proxy.url)
    token = kubernetes.token("berth", "berth-executor")
    proxy.before = once(
        bool, lambda _: kubernetes.write_kubeconfig(lab.kubeconfig, token, proxy.url) and None
    )
    async with serving(lab):
        await pool.started(lab.create("a"))


async def test_a_job_that_may_not_be_resumed_says_so_and_gives_its_quota_back(pool, lab, proxy):
    await lab.configure(cpus=1)
    denied = web.json_response({"message": "a webhook says no"}, status=403)
    proxy.before = once(lambda seen: seen.method == "PATCH", lambda _: denied)
    async with serving(lab):
        id = lab.create("a")
        assert (await lab.event("a", "CannotResume"))["message"] == "a webhook says no"
        await pool.decided("requeued", id, reason="Stopped")
