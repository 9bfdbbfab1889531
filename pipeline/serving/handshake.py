"""Before any attempt: finding out what a server is, and that it serves the arm that is asked for."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from counterfoil.ledger.errors import InvalidInput
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.sampler import Request, SamplerError
from counterfoil.pipeline.serving import dialects, proof
from counterfoil.pipeline.serving.tokens import Tokens
from counterfoil.pipeline.serving.transport import Transport

if TYPE_CHECKING:
    from counterfoil.pipeline.serving.remote import OpenAISampler


class _LlamaFacts(msgspec.Struct):
    n_ctx: int | None = None
    """The context of one slot."""


class _Card(msgspec.Struct):
    id: str
    owned_by: str | None = None
    root: str | None = None
    parent: str | None = None
    max_model_len: int | None = None
    meta: _LlamaFacts | None = None


class _Listing(msgspec.Struct):
    data: list[_Card]


class _Lora(msgspec.Struct):
    id: int


class _Spelled(msgspec.Struct):
    content: str


class Terms(NamedTuple):
    call: Callable[[Request], dialects.Call]
    engine: dict[str, object]


class Handshake:
    def __init__(self, settings: "OpenAISampler", transport: Transport, name: str) -> None:
        self._settings, self.transport, self._name = settings, transport, name
        self._origin = transport.address.origin
        self._model = settings.served_as or (name if Path(name).exists() else name.partition("@")[0])
        self._cards = self._list()
        self._observed: dict[str, object] = {"listed": self._model}
        self._declared = ["weights", "dtype", "batching"]

    def context(self) -> int | None:
        """The most tokens of a prompt and its reply, where the server says."""
        card = self._card()
        return card.max_model_len or (card.meta.n_ctx if card.meta else None)

    def terms(self, adapter: Path | None, loaded: dict[str, Path]) -> Terms:
        """`loaded` holds the folders of the sampler's proved adapters by name, and gains this one."""
        card = self._card()
        server = card.owned_by if card.owned_by in ("vllm", "llamacpp") else "other"
        if adapter is not None and (server != "vllm" or self._settings.declared):
            raise InvalidInput(
                f"the server at {self._origin} is not vLLM, so it cannot load an adapter: "
                'evaluate on vLLM, or with kind = "transformers"'
            )
        base_only = self._without_llama_adapters() if server == "llamacpp" else {}
        if self._settings.declared or server == "other":
            call = self._chat(server, base_only)
        else:
            tokens = Tokens(resolve(self._name), self.context())
            call = self._vllm(tokens, adapter, loaded) if server == "vllm" else self._llama(tokens, base_only)
        engine = {"sampler": "openai", "server": server, "origin": self._origin}
        return Terms(call, {**engine, "observed": self._observed, "declared": self._declared})

    def _list(self) -> list[_Card]:
        return self.transport.call("models", None, msgspec.json.Decoder(_Listing).decode).data

    def _card(self) -> _Card:
        card = next((card for card in self._cards if card.id == self._model), None)
        if card is None:
            listed = self.transport.address.quote(", ".join(card.id for card in self._cards))
            raise SamplerError(
                f"the server at {self._origin} does not list {self._model!r}, only: {listed}. "
                "Serve that model, or give the server's name for it as `served_as`"
            )
        if card.parent:
            raise SamplerError(f"{self._model!r} is an adapter on the server at {self._origin}, not a base model")
        if card.root:
            self._observed["root"] = self.transport.address.quote(card.root)
        return card

    def _chat(self, server: str | None, base_only: Mapping[str, Any]) -> Callable[[Request], dialects.Call]:
        settings = self._settings
        self._declared += ["prompt tokens", "thinking"]
        # These two would otherwise fill the fields in from their own defaults.
        neutral = {} if server == "other" else {"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, **base_only}

        def call(request: Request) -> dialects.Call:
            thinking = request.sampling.thinking
            given = settings.thinking_on if thinking else settings.thinking_off
            switch = {"chat_template_kwargs": {"enable_thinking": thinking}} if given is None else given
            return dialects.chat_call(self._model, settings.length_field, {**neutral, **switch}, request)

        return call

    def _same_vocabulary(self, tokens: Tokens, spelled: str | None) -> None:
        if not (spelled or "").strip().startswith(tokens.chat.text(tokens.probes[0]).strip()):
            raise SamplerError(
                f"{self._model!r} at {self._origin} reads tokens otherwise than {self._name!r}, so it is another model"
            )
        self._observed["vocabulary"] = "spells a probe as the checkpoint's tokenizer does"

    def _without_llama_adapters(self) -> dict[str, Any]:
        """llama.cpp applies every adapter that a request does not name, and its prompt cache outlives them."""
        loaded = self.transport.call("/lora-adapters", None, msgspec.json.Decoder(list[_Lora]).decode)
        self._observed["adapters switched off"] = len(loaded)
        return {"lora": [{"id": one.id, "scale": 0.0} for one in loaded], "cache_prompt": not loaded}

    def _llama(self, tokens: Tokens, base_only: Mapping[str, Any]) -> Callable[[Request], dialects.Call]:
        read = msgspec.json.Decoder(_Spelled).decode
        self._same_vocabulary(tokens, self.transport.call("/detokenize", {"tokens": tokens.probes[0]}, read).content)
        return partial(dialects.llama_call, tokens, self._model, base_only)

    def _vllm(
        self, tokens: Tokens, adapter: Path | None, loaded: dict[str, Path]
    ) -> Callable[[Request], dialects.Call]:
        echo = {"model": self._model, "prompt": tokens.probes[0], "max_tokens": 1, "temperature": 0, "echo": True}
        self._same_vocabulary(
            tokens, self.transport.call("completions", echo, dialects.decode_completion).choices[0].text
        )
        base = partial(self._read, tokens, self._model)
        listed = {card.id for card in self._cards}
        if adapter is None:
            # vLLM reads an evicted adapter from its folder again, and fails if that is gone.
            ours = [name for name, folder in loaded.items() if name in listed and folder.exists()]
            if ours:
                proof.prove_adapter(f"the adapter {ours[-1]!r}", base, partial(self._read, tokens, ours[-1]))
            self._observed["base"] = "differs from the last adapter loaded" if ours else "no adapter to compare with"
            return partial(dialects.vllm_call, tokens, self._model)
        shelf = self._settings.adapters_at
        path = str(PurePosixPath(shelf, adapter.name) if shelf else adapter.absolute())
        name = proof.adapter_name(adapter, path)

        def load_and_read() -> proof.Reading:
            if name not in listed:
                self._load(name, path)
            return self._read(tokens, name)

        try:
            proof.prove_adapter(f"the adapter in {adapter}", base, load_and_read)
        except SamplerError:
            # Left on the server, it would take up a place for nothing.
            with suppress(SamplerError):
                self.transport.call("unload_lora_adapter", {"lora_name": name}, bytes)
            raise
        loaded[name] = adapter
        self._observed["adapter"] = proof.APPLIED
        self._declared.append("adapter files")
        return partial(dialects.vllm_call, tokens, name)

    def _load(self, name: str, path: str) -> None:
        try:
            self.transport.call("load_lora_adapter", {"lora_name": name, "lora_path": path}, bytes)
        except SamplerError as error:
            # A load whose reply was lost is refused the second time, as a duplicate.
            if name not in [card.id for card in self._list()]:
                raise SamplerError(
                    "vLLM did not load the adapter. It needs --enable-lora, a --max-lora-rank that is high enough, "
                    f"VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and to see {path} (or else set `adapters_at`): {error}"
                ) from None

    def _read(self, tokens: Tokens, model: str) -> proof.Reading:
        ask = {"model": model, "max_tokens": 1, "temperature": 0, "logprobs": proof.TOP_TOKENS}
        ask["return_tokens_as_token_ids"] = True
        return [self.transport.call("completions", {**ask, "prompt": ids}, _top_tokens) for ids in tokens.probes]


def _top_tokens(content: bytes) -> Mapping[str, float]:
    logprobs = dialects.decode_completion(content).choices[0].logprobs
    if not (logprobs and logprobs.top_logprobs):
        raise ValueError("it has no log-probabilities")
    return logprobs.top_logprobs[0]
