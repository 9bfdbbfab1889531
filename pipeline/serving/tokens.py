"""Talking to another engine in token ids, so that it reads the very prompt that training will mask."""

from functools import lru_cache
from typing import Any

from counterfoil.ledger.settings import Sampling
from counterfoil.pipeline.chat import Chat, Prompt
from counterfoil.pipeline.checkpoints import Checkpoint
from counterfoil.pipeline.sampler import Reply, Request, SamplerError

_PROBES = ("The first step of the plan is", "def solve(items): return", "7 + 35 =", "Answer with a list: a, b,")
_PROBE_TOKENS = 12
"""Less than a block of vLLM's prefix cache, so every probe is computed afresh and in the same way."""


class Tokens:
    def __init__(self, checkpoint: Checkpoint, context: int | None) -> None:
        """`context` is the engine's own limit, where it states one."""
        self.chat = Chat(checkpoint)
        self.chat.context = context or self.chat.context
        self._prompt = lru_cache(1024)(self.chat.prompt)
        nothing = Prompt((), "", opened=False)
        spelled = (self.chat.completion(nothing, text, None, thinking=False) for text in _PROBES)
        self.probes = [ids[:-1][:_PROBE_TOKENS] for ids in spelled]

    def prompt(self, request: Request) -> Prompt:
        prompt = self._prompt(request.prompt, thinking=request.sampling.thinking)
        self.chat.check_room(prompt, request.sampling.max_tokens)
        return prompt

    def vllm_fields(self, sampling: Sampling, seed: int) -> dict[str, Any]:
        return {**sampling_fields(sampling, seed), "repetition_penalty": 1.0, "stop_token_ids": sorted(self.chat.stops)}


def sampling_fields(sampling: Sampling, seed: int) -> dict[str, Any]:
    """Every field, since an engine fills those left out from the checkpoint or from its own defaults."""
    return {
        "n": 1,
        "seed": seed,
        "temperature": float(sampling.temperature),
        "top_p": float(sampling.top_p),
        "top_k": sampling.top_k,
        "min_p": 0.0,
        "max_tokens": sampling.max_tokens,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
    }


def require_full_length(finish: str, completion_tokens: int, max_tokens: int) -> None:
    """An engine's limit is no part of the protocol, so it must not decide a verdict. A count of 0 is no count."""
    if finish == "length" and 0 < completion_tokens < max_tokens:
        raise SamplerError(
            f"a reply was cut off after {completion_tokens} tokens, short of max_tokens={max_tokens}. What was "
            "sampled is on record: raise the server's limit on its context or its output, and run again to resume"
        )


def read_text(prompt: Prompt, text: str, finish: str, completion_tokens: int, max_tokens: int) -> Reply:
    require_full_length(finish, completion_tokens, max_tokens)
    return prompt.reply(text, stopped=finish == "stop", completion_tokens=completion_tokens)
