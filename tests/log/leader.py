"""A process that, whenever it leads, goes on counting from where the log ends."""

import asyncio
import sys

from berth.log import Bus
from berth.log.base import LogUnavailable


async def count(log, name):
    print("standing")
    async with log.lead("scheduler") as writer:
        number = first = sum([len(records) async for records in log.read("decisions")])
        while True:
            message = (name.encode(), b"%d" % number)
            await writer.commit({"decisions": [message], "journal": [message]})
            number += 1
            if number == first + 5:
                print("leading")


async def main(address, pool, name):
    async with Bus(address, pool).open() as log:
        while True:
            try:
                await count(log, name)
            except LogUnavailable as error:
                print("deposed:", error)
                await asyncio.sleep(0.1)


asyncio.run(main(*sys.argv[1:]))
