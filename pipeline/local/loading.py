"""Putting a model on the right device in the right precision."""

from importlib.metadata import version
from typing import Any

import psutil
import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from counterfoil.ledger.errors import InvalidInput
from counterfoil.pipeline.checkpoints import Checkpoint

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PROBE = (5, 11, 3, 8)
"""A few token ids that every vocabulary has."""
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InvalidInput(f"device must be 'cpu', 'cuda' or 'cuda:N', not {name!r}") from error
    if device.type == "cpu" or (device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()):
        return device
    raise InvalidInput(f"device {name!r} cannot be used here: choose 'cpu' or a CUDA device that torch sees")


def choose_dtype(name: str | None, device: torch.device) -> torch.dtype:
    if name is not None:
        if name not in _DTYPES:
            raise InvalidInput(f"dtype must be 'float32' or 'bfloat16', not {name!r}")
        return _DTYPES[name]
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        features = torch.cpu.get_capabilities()
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def load_model(checkpoint: Checkpoint, dtype: str | None, device: str | None) -> Any:
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    showed_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=precision,
            device_map=place,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InvalidInput(f"cannot load {checkpoint.name!r} as a causal language model: {error}") from error
    finally:
        if showed_bars:
            logging.enable_progress_bar()
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InvalidInput(f"model {checkpoint.name!r} has no weights for {missing[0]}: save it again, whole")
    return model.eval().requires_grad_(False)


@torch.no_grad()
def probe_logits(model: Any) -> torch.Tensor:
    logits: torch.Tensor = model(torch.tensor([PROBE], device=model.device), use_cache=False).logits
    return logits[0, -1].float()


def rotates_by_batch(model: Any) -> bool:
    """Whether the model's position encoding depends on the longest sequence in the batch."""
    return "longrope" in str(getattr(model.config.get_text_config(), "rope_parameters", ""))


def random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def seed(device: torch.device, value: int) -> None:
    """Seed only the streams that `own_random_state` restores: `torch.manual_seed` reaches every GPU."""
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(value)


def own_random_state(device: torch.device) -> Any:
    """A context after which the caller's random streams are as they were."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return int(psutil.virtual_memory().available)


def describe(model: Any) -> dict[str, object]:
    device = model.device
    return {
        **{library: version(library) for library in ("torch", "transformers", "peft")},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "dtype": str(model.dtype).removeprefix("torch."),
    }
