"""A threaded `map` whose memory does not grow with its input."""

import collections
import concurrent.futures
import os
from collections.abc import Callable, Iterable, Iterator


def map_ahead[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], workers: int | None = None
) -> Iterator[Output]:
    """`map`, in order, on `workers` threads (one a core by default) that run a little ahead."""
    items, workers = list(items), workers or os.cpu_count() or 1
    if len(items) == 1:
        yield function(items[0])
        return
    pool = concurrent.futures.ThreadPoolExecutor(workers)
    pending: collections.deque[concurrent.futures.Future[Output]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
