"""Stand in for the nodes of five-teams-nodes.jsonl: python pretend_fleet.py

It runs nothing. The command `sleep N` takes N seconds, and any other succeeds at once.
"""

import asyncio

from berth import Attempt, Client


async def pretend(attempt: Attempt) -> None:
    match attempt.payload:
        case {"command": ["sleep", seconds]}:
            await asyncio.sleep(float(seconds))


async def main() -> None:
    async with Client() as client:
        await client.execute(pretend)


asyncio.run(main())
