import asyncio
from itertools import islice

import pytest

from berth.backoff import Backoff
from tests.faults.virtual_time import run_in_virtual_time


def failing(times, error=OSError):
    calls = []

    def call():
        calls.append(None)
        if len(calls) <= times:
            raise error(f"try {len(calls)}")
        return len(calls)

    return call


def retried(call, **options):
    """The result or the error, and how many seconds it took."""

    async def attempt():
        return call()

    async def run():
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            outcome = await Backoff(1, 8).retry(lambda: attempt(), OSError, **options)
        except Exception as error:
            outcome = error
        return outcome, loop.time() - began

    return run_in_virtual_time(run())


def test_pauses_grow_to_their_limit_and_stay_there():
    pauses = list(islice(Backoff(1, 8).pauses(), 2000))
    assert all(1 <= pause <= min(8, 2 ** min(at, 3)) for at, pause in enumerate(pauses))
    assert max(pauses[1000:]) > 7


def test_a_call_is_repeated_until_it_succeeds_and_each_failure_is_seen():
    seen = []
    result, _ = retried(failing(3), on_failure=seen.append)
    assert (result, [str(error) for error in seen]) == (4, ["try 1", "try 2", "try 3"])


def test_another_error_is_not_retried():
    error, seconds = retried(failing(1, ValueError))
    assert (type(error), seconds) == (ValueError, 0)


def test_the_error_is_raised_once_the_pauses_add_up():
    error, seconds = retried(failing(1000), seconds=60)
    assert isinstance(error, OSError)
    assert 60 <= round(seconds, 3) <= 68


def test_the_caller_can_give_up():
    def on_failure(error):
        if str(error) == "try 3":
            raise error

    error, _ = retried(failing(1000), on_failure=on_failure)
    assert str(error) == "try 3"


def test_a_thread_retries_and_gives_up_alike():
    backoff = Backoff(0.001, 0.001)
    assert backoff.retry_blocking(failing(3), OSError, seconds=1) == 4
    with pytest.raises(OSError, match="try 6"):
        backoff.retry_blocking(failing(1000), OSError, seconds=0.0045)


async def test_cancelling_a_later_try_ends_the_retries():
    call, is_waiting = failing(2), asyncio.Event()

    async def attempt():
        call()
        is_waiting.set()
        await asyncio.Future()

    task = asyncio.create_task(Backoff(0.001, 0.001).retry(attempt, Exception))
    await is_waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
