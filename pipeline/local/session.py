"""One loaded model that turns requests into replies."""

import time
from collections.abc import Sequence
from functools import lru_cache

import torch

from counterfoil.pipeline.local import loading
from counterfoil.pipeline.local.attempts import Attempt
from counterfoil.pipeline.local.attention import pack
from counterfoil.pipeline.local.base import Base
from counterfoil.pipeline.local.plain import PlainDecoder
from counterfoil.pipeline.local.tree import TreeDecoder
from counterfoil.pipeline.sampler import Reply, Request, SamplerError

_MOST_CPU_CACHE = 4 * 2**30
_STEP_TOKENS = {"cpu": 1024, "cuda": 2048}


class LocalSession:
    def __init__(self, base: Base, cache_bytes: int | None) -> None:
        base.merge()
        self._chat, model = base.chat, base.model
        self._unfinished = 0

        on_gpu = model.device.type == "cuda"
        # On a CPU every token costs the same once a batch is full, so an attempt sent early is mere waste.
        self.capacity, self.width = 256, 8 if on_gpu else 4
        self._prompt = lru_cache(4 * self.capacity)(self._chat.prompt)
        free = loading.free_bytes(model.device)
        budget = cache_bytes or (free * 2 // 3 if on_gpu else min(free // 2, _MOST_CPU_CACHE))
        logits_budget = min(budget // 4, 2**30)
        self._decoder: TreeDecoder | PlainDecoder
        if packed := pack(model, budget - logits_budget):
            row_bytes = model.config.get_text_config().vocab_size * model.dtype.itemsize
            self._decoder = TreeDecoder(
                packed,
                capacity=self.capacity,
                step_tokens=_STEP_TOKENS[model.device.type],
                kept_logits=max(1, logits_budget // row_bytes),
            )
        else:
            self._decoder = PlainDecoder(model)
        self.engine = {
            "sampler": "transformers",
            **loading.describe(model),
            "batching": self._decoder.batching,
        }

    def submit(self, requests: Sequence[Request]) -> None:
        """Queue every request, or raise and queue none. Earlier ones can be collected either way."""
        self._decoder.add([self._attempt(request) for request in requests])
        self._unfinished += len(requests)

    def collect(self) -> list[tuple[Request, Reply]]:
        done: list[Attempt] = []
        while self._unfinished and not done:
            started = time.perf_counter()
            try:
                served = self._decoder.step()
            except torch.OutOfMemoryError as error:
                raise SamplerError("the device ran out of memory: lower the sampler's cache_bytes") from error
            share = (time.perf_counter() - started) / len(served)
            for attempt in served:
                attempt.seconds += share
            done = [attempt for attempt in served if attempt.done]
        self._unfinished -= len(done)
        return [(attempt.request, self._reply(attempt)) for attempt in done]

    def close(self) -> None:
        del self._decoder

    def _attempt(self, request: Request) -> Attempt:
        prompt = self._prompt(request.prompt, thinking=request.sampling.thinking)
        self._chat.check_room(prompt, request.sampling.max_tokens)
        return Attempt(request, prompt, self._chat.stops)

    def _reply(self, attempt: Attempt) -> Reply:
        text, tokens = self._chat.text(attempt.tokens), len(attempt.tokens)
        reply = attempt.prompt.reply(text, stopped=attempt.stopped, completion_tokens=tokens)
        return reply._replace(seconds=attempt.seconds)
