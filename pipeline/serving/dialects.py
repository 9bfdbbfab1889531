"""What to send to each kind of server, and how to read its replies. No I/O happens here."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from counterfoil.ledger.canonical import Count
from counterfoil.ledger.records import Finish
from counterfoil.ledger.settings import Sampling
from counterfoil.pipeline.chat import Prompt
from counterfoil.pipeline.sampler import Reply, Request, SamplerError, split_message
from counterfoil.pipeline.serving.tokens import Tokens, read_text, require_full_length, sampling_fields

_LLAMA_RANDOM_SEED = 2**32 - 1
_CHAT_FINISHES: dict[str | None, Finish] = {"stop": "stop", "eos": "stop", "length": "length"}


class Call(NamedTuple):
    path: str
    body: dict[str, Any]
    read: Callable[[bytes], Reply]


class _Message(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Logprobs(Struct):
    top_logprobs: list[dict[str, float]] = []


class _Choice(Struct):
    finish_reason: str | None = None
    text: str | None = None
    token_ids: list[Annotated[int, Meta(ge=0, lt=2**32)]] | None = None
    prompt_token_ids: list[int] | None = None
    message: _Message | None = None
    logprobs: _Logprobs | None = None


class _Usage(Struct):
    prompt_tokens: Count = 0
    completion_tokens: Count = 0


class Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1, max_length=1)]
    model: str = ""
    usage: _Usage | None = None


def decode_completion(content: bytes) -> Completion:
    # Model output can hold a lone surrogate, which msgspec's own JSON reader refuses.
    return msgspec.convert(json.loads(content), Completion)


def _ended(choice: _Choice) -> str:
    if choice.finish_reason not in ("stop", "length"):
        raise ValueError(f"its finish_reason is {choice.finish_reason!r}")
    return choice.finish_reason


def vllm_call(tokens: Tokens, model: str, request: Request) -> Call:
    prompt = tokens.prompt(request)
    fields = tokens.vllm_fields(request.sampling, request.seed)
    body = {"model": model, "prompt": prompt.ids, "return_token_ids": True, **fields}
    return Call("completions", body, partial(_read_vllm, tokens, model, prompt, request.sampling.max_tokens))


def _read_vllm(tokens: Tokens, model: str, prompt: Prompt, max_tokens: int, content: bytes) -> Reply:
    completion = decode_completion(content)
    choice = completion.choices[0]
    finish = _ended(choice)
    if choice.text is None or not choice.token_ids:
        raise ValueError("it has no text or no token ids")
    if completion.model != model or choice.prompt_token_ids != list(prompt.ids):
        raise SamplerError(f"the server answered for another model or prompt than was asked of {model!r}")
    return read_text(prompt, tokens.chat.text(choice.token_ids), finish, len(choice.token_ids), max_tokens)


def llama_call(tokens: Tokens, model: str, base_only: Mapping[str, Any], request: Request) -> Call:
    prompt = tokens.prompt(request)
    body = {
        "model": model,
        "prompt": prompt.ids,
        **sampling_fields(request.sampling, request.seed % _LLAMA_RANDOM_SEED),
        "repeat_penalty": 1.0,
        "samplers": ["temperature", "top_k", "top_p"],
        **base_only,
    }
    return Call("completions", body, partial(_read_llama, prompt, request.sampling.max_tokens))


def _read_llama(prompt: Prompt, max_tokens: int, content: bytes) -> Reply:
    completion = decode_completion(content)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    if choice.text is None:
        raise ValueError("it has no text")
    if usage.prompt_tokens != len(prompt.ids):
        raise SamplerError(f"the server read {usage.prompt_tokens} tokens of a prompt of {len(prompt.ids)}")
    return read_text(prompt, choice.text, _ended(choice), usage.completion_tokens, max_tokens)


def chat_call(model: str, length_field: str, extra: Mapping[str, Any], request: Request) -> Call:
    sampling = request.sampling
    # Some hosts take only a 32-bit seed, and refuse a field that they do not know even where it changes nothing.
    fields = sampling_fields(sampling, request.seed % 2**31)
    fields[length_field] = fields.pop("max_tokens")
    del fields["min_p"]
    if not sampling.top_k:
        del fields["top_k"]
    body = {"model": model, "messages": json.loads(request.prompt), **extra, **fields}
    return Call("chat/completions", body, partial(_read_chat, sampling))


def _read_chat(sampling: Sampling, content: bytes) -> Reply:
    completion = decode_completion(content)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    message = choice.message or _Message()
    finish = _CHAT_FINISHES.get(choice.finish_reason)
    if finish is None:
        raise ValueError(f"its finish_reason is {choice.finish_reason!r}")
    require_full_length(finish, usage.completion_tokens, sampling.max_tokens)
    reasoning = message.reasoning or message.reasoning_content
    if reasoning or message.content:
        reasoning, answer, cut_off = split_message(message.content or "", reasoning)
    elif finish == "length" and not usage.completion_tokens:
        raise ValueError("it ran out of tokens, but has no content and counts none")
    elif finish == "length" and sampling.thinking:
        # A host that hides its reasoning spent every token on it.
        reasoning, answer, cut_off = None, "", True
    elif message.content is None:
        raise ValueError("its content is null")
    else:
        reasoning, answer, cut_off = None, "", False
    finish = "reasoning" if cut_off else finish
    return Reply(answer, reasoning, finish, None, usage.prompt_tokens, usage.completion_tokens)
