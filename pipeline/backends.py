"""The `[sampler]` table of a study file: where a study runs. It is no part of the protocol."""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import UNSET, UnsetType

from counterfoil.pipeline.local import TransformersSampler, TransformersTrainer
from counterfoil.pipeline.sampler import Sampler
from counterfoil.pipeline.serving import OpenAISampler, RaySampler, RayTrainer, Router, VllmSampler
from counterfoil.pipeline.trainer import Trainer


class _Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """A key that is left out takes the default of the sampler's class."""

    models: "dict[str, SamplerSettings]" = {}
    """Models that run elsewhere, such as a teacher, by their name in the study."""

    def given(self, *without: str) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self).items()
        return {name: value for name, value in fields if value is not UNSET and name not in ("models", *without)}

    def __repr__(self) -> str:
        """A url may hold a password."""
        return f"{type(self).__name__}(...)"


class TransformersSettings(_Table, frozen=True, kw_only=True, tag="transformers"):
    dtype: str | None = None
    device: str | None = None
    cache_bytes: int | None = None


class VllmSettings(_Table, frozen=True, kw_only=True, tag="vllm"):
    options: dict[str, Any] | UnsetType = UNSET
    width: int | UnsetType = UNSET


class OpenAISettings(_Table, frozen=True, kw_only=True, tag="openai"):
    url: str
    api_key_env: str | UnsetType = UNSET
    served_as: str | UnsetType = UNSET
    declared: bool | UnsetType = UNSET
    adapters_at: str | UnsetType = UNSET
    concurrency: int | UnsetType = UNSET
    width: int | UnsetType = UNSET
    timeout: float | UnsetType = UNSET
    tries: int | UnsetType = UNSET
    backoff: float | UnsetType = UNSET
    thinking_on: dict[str, Any] | UnsetType = UNSET
    thinking_off: dict[str, Any] | UnsetType = UNSET
    length_field: Literal["max_tokens", "max_completion_tokens"] | UnsetType = UNSET


class RaySettings(_Table, frozen=True, kw_only=True, tag="ray"):
    worker: TransformersSettings | VllmSettings = TransformersSettings()
    workers: int | UnsetType = UNSET
    resources: dict[str, Any] | UnsetType = UNSET
    verifiers: int | UnsetType = UNSET
    address: str | UnsetType = UNSET
    patience: float | UnsetType = UNSET


SamplerSettings: TypeAlias = TransformersSettings | VllmSettings | OpenAISettings | RaySettings


def _sampler(settings: SamplerSettings) -> Sampler:
    own: Sampler
    match settings:
        case TransformersSettings():
            own = TransformersSampler(**settings.given())
        case VllmSettings():
            own = VllmSampler(**settings.given())
        case OpenAISettings():
            own = OpenAISampler(**settings.given())
        case RaySettings():
            own = RaySampler(_sampler(settings.worker), **settings.given("worker"))
    return Router(own, {name: _sampler(one) for name, one in settings.models.items()}) if settings.models else own


def _trainer(settings: SamplerSettings) -> Trainer:
    match settings:
        case TransformersSettings():
            return TransformersTrainer(settings.dtype, settings.device)
        case RaySettings():
            return RayTrainer(_trainer(settings.worker), **settings.given("worker", "workers", "verifiers"))
    return TransformersTrainer()


def backends(settings: SamplerSettings) -> dict[str, Any]:
    """The keyword arguments with which `Study.freeze` runs a study there."""
    return {"sampler": _sampler(settings), "trainer": _trainer(settings)}
