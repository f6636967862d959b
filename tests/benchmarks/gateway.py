"""What the gateway adds to a request, what it costs to carry many streams, and how well it shares a narrow provider.

python -m tests.benchmarks.gateway

The provider and the agents run in other processes, so the figures for CPU and the event loop are the gateway's own.
"""

import asyncio
import json
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack

import aiohttp
from aiohttp import web

from tests.providers.gateways import USAGE, asking, gateway, provider

STREAMS, EVENTS_A_SECOND, SECONDS = 256, 50, 5
TRIALS, REQUESTS, ALLOWED, REPLY_SECONDS = 200, 3, 20, 0.5
DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","delta":{"text":"some more words"}}\n\n'


async def serve(address):
    serving = set()

    async def handle(request):
        match (await request.json())["messages"][0]["content"]:
            case "stream":
                response, start = web.StreamResponse(headers={"content-type": "text/event-stream"}), time.monotonic()
                await response.prepare(request)
                for sent in range(EVENTS_A_SECOND * SECONDS):
                    await asyncio.sleep(start + sent / EVENTS_A_SECOND - time.monotonic())
                    await response.write(DELTA)
                return response
            case "narrow" if len(serving) >= ALLOWED:
                return web.json_response({}, status=429, headers={"retry-after": "1"})
            case "narrow":
                serving.add(id(request))
                await asyncio.sleep(REPLY_SECONDS)
                serving.remove(id(request))
        return web.json_response(USAGE)

    async with provider(handle) as url:
        address.put(url)
        await asyncio.Event().wait()


async def agents(routes, prompt, requests):
    """Each route's agent asks in turn. Gives the seconds to each first byte, and the seconds in all."""
    waits = []

    async def agent(session, url, key):
        for _ in range(requests):
            start = time.monotonic()
            async with session.post(f"{url}/v1/messages", json=asking(prompt), headers={"x-api-key": key}) as response:
                response.raise_for_status()
                await response.content.readany()
                waits.append(time.monotonic() - start)
                await response.read()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        start = time.monotonic()
        await asyncio.gather(*(agent(session, *route) for route in routes))
        return waits, time.monotonic() - start


def run(function, *arguments):
    return asyncio.run(function(*arguments))


async def measure(url, pool):
    async def drive(routes, prompt, requests):
        return await asyncio.wrap_future(pool.submit(run, agents, routes, prompt, requests))

    async with gateway() as agent, AsyncExitStack() as stack:
        leases = [(await stack.enter_async_context(agent(url))).lease for _ in range(STREAMS)]
        routes = [(lease.route.base_url, lease.route.key) for lease in leases]
        direct, through = [
            statistics.median((await drive([route], "quick", 500))[0]) for route in ((url, ""), routes[0])
        ]

        cpu, lags = time.process_time(), []
        streaming = asyncio.create_task(drive(routes, "stream", 1))
        while not streaming.done():
            start = time.monotonic()
            await asyncio.sleep(0.01)
            lags.append(time.monotonic() - start - 0.01)
        cpu, streamed = time.process_time() - cpu, streaming.result()[1]

        _, narrowed = await drive(routes[:TRIALS], "narrow", REQUESTS)
    return {
        "added to the first byte, median ms": (through - direct) * 1000,
        f"seconds to carry {STREAMS} streams of {SECONDS} s": streamed,
        "share of one core meanwhile": cpu / streamed,
        "event loop delay meanwhile, median ms": statistics.median(lags) * 1000,
        "event loop delay meanwhile, 99th percentile ms": statistics.quantiles(lags, n=100)[-1] * 1000,
        f"share of the best rate, {TRIALS} trials on {ALLOWED} slots": TRIALS
        * REQUESTS
        / ALLOWED
        * REPLY_SECONDS
        / narrowed,
    }


if __name__ == "__main__":
    address = multiprocessing.Queue()
    multiprocessing.Process(target=run, args=(serve, address), daemon=True).start()
    with ProcessPoolExecutor(1) as pool:
        pool.submit(int).result()
        figures = asyncio.run(measure(address.get(), pool))
    print(json.dumps({name: round(figure, 2) for name, figure in figures.items()}, indent=2))
