"""Forty calls that wait for a limit of 10/s. The last ten can start after three seconds."""

import asyncio
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from .calls import started
from .harness import heading, row


def in_turn(limit, client, calls):
    return [limit.hit(client, wait=30) for _ in range(calls)]


def in_threads(limit, client, calls):
    with ThreadPoolExecutor(calls) as pool:
        return list(pool.map(lambda _: limit.hit(client, wait=30), range(calls)))


def in_tasks(limit, client, calls):
    async def run():
        return await asyncio.gather(*(limit.ahit(client, wait=30) for _ in range(calls)))

    return asyncio.run(run())


def work(limit, call, processes, barrier, times):
    limit.peek()
    barrier.wait()
    began = time.time()
    admitted = all(call(limit, f"{call.__name__}{processes}", 40 // processes))
    times.put((began, time.time(), admitted))


def seconds(limit, call, processes):
    context = multiprocessing.get_context("fork")
    times = context.Queue()
    arguments = limit, call, processes, context.Barrier(processes), times
    workers = [context.Process(target=work, args=arguments, daemon=True) for _ in range(processes)]
    for worker in workers:
        worker.start()
    starts, ends, admitted = zip(*(times.get(timeout=60) for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    assert all(admitted)
    return f"{max(ends) - min(starts):.2f}"


def main(kind):
    with started(kind):
        from ratelimit_window import Limit

        limit = Limit("10/s", name="provider")
        heading(
            f"Store: {kind}. Seconds for 40 calls at 10/s.", "Calls", "1 process", "4 processes"
        )
        ways = {"One after another": in_turn, "In threads": in_threads, "In tasks": in_tasks}
        for name, call in ways.items():
            row(name, seconds(limit, call, 1), seconds(limit, call, 4))


if __name__ == "__main__":
    main(sys.argv[1])
