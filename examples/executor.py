"""Do the work of every admitted workload: python executor.py"""

import asyncio

from berth import Attempt, Client


async def work(attempt: Attempt) -> None:
    print(f"running {attempt.id}, attempt {attempt.number}", flush=True)
    await asyncio.sleep((attempt.payload or {}).get("seconds", 0))  # An eviction cancels this.


async def main() -> None:
    async with Client() as client:
        await client.execute(work)


asyncio.run(main())
