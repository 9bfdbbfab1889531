"""Sampling from an OpenAI-compatible server."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.extras import require
from counterfoil.ledger.records import Model
from counterfoil.ledger.settings import Sampling
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.local.api import check_prompts
from counterfoil.pipeline.sampler import SamplerError, Session, require_positive
from counterfoil.pipeline.serving.address import Address

if TYPE_CHECKING:
    from counterfoil.pipeline.serving.handshake import Handshake

_CHECK_SECONDS = 30


@dataclass(frozen=True)
class OpenAISampler:
    """vLLM and llama.cpp are sent token ids. Other servers, and `declared` models, are sent chat messages."""

    url: str = field(repr=False)
    _: KW_ONLY
    api_key_env: str | None = field(default=None, repr=False)
    """The environment variable that holds the key. None sends no key."""
    served_as: str | None = None
    """The server's name for the model, where that is not the study's."""
    declared: bool = False
    """The weights cannot be had, so the model is recorded by name alone."""
    adapters_at: str | None = None
    """Where the server sees the ledger's `adapters` folder, if not at the same path."""
    concurrency: int = 64
    width: int = 1
    """Attempts of one case to send before their verdicts are known."""
    timeout: float = 1800
    tries: int = 8
    backoff: float = 0.5
    """Seconds before the second try. Each further wait is twice as long, up to a minute."""
    thinking_on: Mapping[str, Any] | None = None
    thinking_off: Mapping[str, Any] | None = None
    """Fields that switch thinking in a chat request. None is Qwen3's `enable_thinking`."""
    length_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    _loaded: dict[str, Path] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        Address(self.url, self.api_key_env)
        require_positive(
            concurrency=self.concurrency, width=self.width, timeout=self.timeout, tries=self.tries, backoff=self.backoff
        )

    def identify(self, name: str) -> Model:
        return Model(name=name) if self.declared else resolve(name).record()

    def check(self, name: str, prompts: Iterable[str], sampling: Sampling) -> None:
        if not self.declared:
            check_prompts(name, prompts, sampling, self._context(name))

    def _context(self, name: str) -> int | None:
        """None where the server does not say, or is not up: a study can be frozen without it."""
        with suppress(SamplerError, InvalidInput), replace(self, timeout=_CHECK_SECONDS, tries=1)._meet(name) as met:
            return met.context()
        return None

    @contextmanager
    def _meet(self, name: str) -> Iterator["Handshake"]:
        require("http", "aiohttp", "tenacity", "urllib3")
        from counterfoil.pipeline.serving.handshake import Handshake
        from counterfoil.pipeline.serving.transport import Transport

        address = Address(self.url, self.api_key_env)
        with closing(Transport(address, self.timeout, self.tries, self.backoff)) as transport:
            yield Handshake(self, transport, name)

    def prove(self, name: str, adapter: Path | None) -> None:
        with self.open(name, adapter):
            pass

    @contextmanager
    def open(self, name: str, adapter: Path | None = None) -> Iterator[Session]:
        with self._meet(name) as met:
            from counterfoil.pipeline.serving.remote_session import RemoteSession

            yield RemoteSession(met.transport, met.terms(adapter, self._loaded), self.concurrency, self.width)
