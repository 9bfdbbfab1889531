"""A loopback server that stands in for a model server, and the scripted and recorded models that it can play."""

import asyncio
import json
import re
import socket
import threading
from collections import Counter
from contextlib import contextmanager

from aiohttp import web

from counterfoil.pipeline.sampler import Request
from support.scripted import by_chance


class Loopback:
    """`await answer(path, body, request)` gives JSON or a whole response. `seen` lists each path and body."""

    def __init__(self, answer):
        self.answer, self.seen, self.inside, self.most_inside = answer, [], 0, 0
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._dying = threading.Lock()

    async def _handle(self, request):
        path, body = request.path.removeprefix("/v1/"), await request.json() if request.can_read_body else None
        self.seen.append((path, body))
        self.inside += 1
        self.most_inside = max(self.most_inside, self.inside)
        try:
            reply = await self.answer(path, body, request)
        finally:
            self.inside -= 1
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def die(self):
        # A second caller would wait for ever on a loop that the first has stopped.
        with self._dying:
            if self._thread.is_alive():
                asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
                self._loop.close()

    def __exit__(self, *_):
        self.die()


def chat_reply(content, finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}


def adder(fault=None, models=("base", "teacher")):
    """The scripted model over chat. `await fault(body, tries, request)` may give something in place of its answer."""
    tries = Counter()

    async def answer(path, body, request):
        if path == "models":
            return {"data": [{"id": name} for name in models]}
        key = body["model"], body["messages"][-1]["content"], body["seed"]
        tries[key] += 1
        if fault and (instead := await fault(body, tries[key], request)) is not None:
            return instead
        if not (asked := re.search(r"Add (\d+) and (\d+)", key[1])):
            return chat_reply("OK")
        slot = Request("", type("Sampling", (), body), body["seed"])
        return chat_reply(by_chance(body["model"], 0, *map(int, asked.groups()), slot))

    return answer


_ADAPTER = re.compile(r"counterfoil-[0-9a-f]{32}")


def _portable(path, body):
    """A request without what differs from one machine to the next."""
    kept = body and {key: value for key, value in body.items() if key != "lora_path"}
    return _ADAPTER.sub("ADAPTER", json.dumps([path, kept], sort_keys=True))


@contextmanager
def recording(monkeypatch):
    """Collects a real server's reply to each request, as `replaying` wants them."""
    from counterfoil.pipeline.serving.transport import Transport

    replies, exchange = {}, Transport._exchange

    async def noted(self, path, body):
        content = await exchange(self, path, body)
        if isinstance(content, bytes):
            text = re.sub(r'"root":"[^"]*"', '"root":"PATH"', _ADAPTER.sub("ADAPTER", content.decode()))
            replies[_portable(path, body and json.loads(body))] = re.sub(r'"path":"[^"]*"', '"path":"PATH"', text)
        return content

    with monkeypatch.context() as patch:
        patch.setattr(Transport, "_exchange", noted)
        yield replies


def replaying(replies, rewrite=lambda path, body: body):
    """Answers exactly the requests that were recorded, after `rewrite` has had its way with them."""

    async def answer(path, body, request):
        reply = replies.get(_portable(path, rewrite(path, body)))
        if reply is None:
            return web.Response(status=404, text=f"never recorded: {_portable(path, body)}")
        return web.Response(text=reply.replace("ADAPTER", (body or {}).get("model", "")))

    return answer
