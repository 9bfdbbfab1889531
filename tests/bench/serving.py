"""A harvest against a fast loopback server, beside a bare `openai` client at the same concurrency.

PYTHONPATH=tests python -m bench.serving [rate]   requests a second
PYTHONPATH=tests python -m bench.serving memory   the heap as the number of attempts grows
"""

import argparse
import asyncio
import multiprocessing
import socket
import threading
from functools import partial
from tempfile import TemporaryDirectory

import psutil
from aiohttp import web
from openai import AsyncOpenAI, DefaultAioHttpClient, DefaultAsyncHttpxClient

from bench.race import Race, timed
from counterfoil.ledger import Ledger
from counterfoil.pipeline import Study
from counterfoil.pipeline.serving import OpenAISampler
from counterfoil.verifiers import Task


def serve(listener, latency, odds):
    async def answer(request):
        if request.method == "GET":
            return web.json_response({"data": [{"id": "fast"}]})
        seed = (await request.json())["seed"]
        await asyncio.sleep(latency)
        # Every response is different, so that the ledger stores each one.
        message = {"role": "assistant", "content": str(seed if seed % odds == 0 else -seed)}
        usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return web.json_response({"id": "1", "created": 0, "model": "fast", "choices": [choice], "usage": usage})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    web.run_app(app, sock=listener, print=None, access_log=None)


def start_server(latency, odds):
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    multiprocessing.Process(target=serve, args=(listener, latency, odds), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


def positive(case, answer):
    return answer >= 0


def freeze(ledger, url, cases, concurrency, attempts):
    task = Task("positive", version="1", prompt="Name a number, for case {n}.", parse=int, verify=positive)
    sampler = OpenAISampler(url, declared=True, concurrency=concurrency)
    rows = [{"n": n} for n in range(cases)]
    return Study.freeze(ledger, task, model="fast", harvest=rows, attempts=attempts, sampler=sampler)


def harvest(url, cases, concurrency):
    with TemporaryDirectory() as folder, Ledger(folder) as ledger:
        seconds, targets = timed(freeze(ledger, url, cases, concurrency, attempts=8).harvest)
    assert targets.counts.completed == targets.counts.requests
    return seconds, targets.counts.requests


def ours(url, cases, concurrency, requests):
    seconds, sent = harvest(url, cases, concurrency)
    assert sent == requests
    return seconds


def bare(url, requests, concurrency, http_client):
    seeds = iter(range(requests))

    async def worker(client):
        for seed in seeds:
            messages = [{"role": "user", "content": f"Name a number, for case {seed}."}]
            reply = await client.chat.completions.create(model="fast", messages=messages, seed=seed, max_tokens=256)
            assert abs(int(reply.choices[0].message.content)) == seed

    async def run():
        async with AsyncOpenAI(base_url=url, api_key="none", http_client=http_client()) as client:
            await asyncio.gather(*(worker(client) for _ in range(concurrency)))

    return timed(asyncio.run, run())[0]


def rate(options):
    url = start_server(options.latency, odds=4)
    clients = {"openai on aiohttp": DefaultAioHttpClient, "openai on httpx": DefaultAsyncHttpxClient}
    for concurrency in options.concurrency:
        _, requests = harvest(url, options.cases, concurrency)
        peers = {name: partial(bare, url, requests, concurrency, client) for name, client in clients.items()}
        own = partial(ours, url, options.cases, concurrency, requests)
        seconds = Race("serving", f"concurrency {concurrency}", requests, "requests", own, peers).run()
        for name, took in seconds.items():
            print(f"concurrency {concurrency:3} {name:17} {requests} requests {requests / took:6.0f}/s")


def memory(options):
    """The ledger's mapped file is left out: the system takes those pages back when it needs them."""
    url, me, done = start_server(0, odds=50), psutil.Process(), threading.Event()
    with TemporaryDirectory() as folder, Ledger(folder) as ledger:
        study = freeze(ledger, url, options.cases, options.concurrency[-1], attempts=200)

        def heap():
            return (me.memory_info().rss - me.memory_info().shared) / 2**20

        def watch():
            while not done.wait(0.25):
                seen.append((len(ledger), heap()))

        seen = []
        threading.Thread(target=watch, daemon=True).start()
        requests = study.harvest().counts.requests
        done.set()
    print(f"{options.cases} cases, {requests} attempts")
    for fifth in range(1, 6):
        part = [size for records, size in seen if records <= seen[-1][0] * fifth / 5]
        print(f"peak heap up to {20 * fifth:3}% of the records: {max(part):.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", nargs="?", default="rate", choices=["rate", "memory"])
    parser.add_argument("--cases", type=int, default=600)
    parser.add_argument("--concurrency", type=int, nargs="+", default=[8, 64])
    parser.add_argument("--latency", type=float, default=0, help="seconds that the server takes for a request")
    options = parser.parse_args()
    {"rate": rate, "memory": memory}[options.measure](options)
