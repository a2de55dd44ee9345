"""Where a request is computed.

Most take a millisecond, and a thread would only slow them, so they run in the event loop. Any that may take much
longer runs in a thread, and the loop goes on answering the others.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from recbole_mm.server.schema import ListRequest

T = TypeVar("T")

# Within these limits a request takes a few milliseconds.
MOST_LIGHT_BYTES = 4 << 10  # of a body, which also limits its history, candidates and values
MOST_LIGHT_SCORES = 1_000_000  # lists times items
_MOST_LIGHT_K = 100
_MOST_LIGHT_CONDITIONS = 4

# Python lets a thread keep the interpreter for 5 ms. A light request asks for it back after each of its many calls
# into numpy, so beside a heavy one it would wait that long each time.
SWITCH_SECONDS = 0.0001

_HEAVY_AT_ONCE = 4  # so that one does not hold up the next, while their memory stays bounded
_threads = ThreadPoolExecutor(_HEAVY_AT_ONCE, thread_name_prefix="heavy")


async def computed(work: Callable[[], T], is_heavy: bool) -> T:
    if is_heavy:
        return await asyncio.get_running_loop().run_in_executor(_threads, work)
    return work()


def may_be_heavy(body: ListRequest, n_items: int) -> bool:
    tests = [
        test for wanted in (body.where or {}).values() for test in (wanted if isinstance(wanted, dict) else ["is"])
    ]
    return (
        body.n_bytes > MOST_LIGHT_BYTES
        or n_items > MOST_LIGHT_SCORES
        or (body.k or len(body.candidates or ())) > _MOST_LIGHT_K
        or (body.new_places or 0) > _MOST_LIGHT_K
        or len(tests) > _MOST_LIGHT_CONDITIONS
        or "has" in tests  # it reads the text of every item
        or bool(body.cap)  # it may look through thousands of items
        or "reason" in (body.with_ or ())  # it pairs each item of the list with each of the user's history
    )
