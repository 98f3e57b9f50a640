"""A program with a handler, for jobs that say `handler: settle`. Usage: python3 worker.py [AGENT_NAME]"""

import asyncio
import logging
import socket
import sys

from agent import Agent
from attempt import Attempt


async def settle(attempt: Attempt) -> None:
    start = attempt.start
    attempt.log(f"settling shard {start.key.shard} of {start.shard_count} for {start.params.get('day')}")
    # The work goes here. A stop cancels this task, and an exception fails the attempt.
    await asyncio.sleep(float(start.params.get("seconds", "0")))
    attempt.log("settled")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    name = sys.argv[1] if len(sys.argv) > 1 else socket.gethostname()
    asyncio.run(Agent(name, {"settle": settle}).run())
