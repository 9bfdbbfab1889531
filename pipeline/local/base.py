"""A base model that is loaded for sampling, and the adapter that is on it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from counterfoil.ledger.errors import InvalidInput
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.checkpoints import Checkpoint
from counterfoil.pipeline.digests import file_digest
from counterfoil.pipeline.local import loading, products
from counterfoil.pipeline.local.loading import ADAPTER_CONFIG, ADAPTER_WEIGHTS, probe_logits


def _identity(folder: Path) -> list[str]:
    return [file_digest(path) for path in (folder / ADAPTER_CONFIG, folder / ADAPTER_WEIGHTS) if path.is_file()]


class Base:
    def __init__(self, checkpoint: Checkpoint, dtype: str | None, device: str | None) -> None:
        self.checkpoint, self.chat = checkpoint, Chat(checkpoint)
        self.model = loading.load_model(checkpoint, dtype, device)
        products.use_for_inference(self.model)
        self.adapter: list[str] | None = None
        self._attention = self.model.config._attn_implementation
        self._adapted: Any = None
        self._reversible = True

    @cached_property
    def _bare_logits(self) -> torch.Tensor:
        return probe_logits(self.model)

    def attach(self, folder: Path) -> None:
        """Put an adapter on the bare model, and see that all of it loads and that it has an effect."""
        from peft import PeftModel, get_peft_model_state_dict

        for file in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
            if not (folder / file).is_file():
                raise InvalidInput(f"{folder} is not an adapter: it has no {file}")
        before = self._bare_logits
        try:
            with safe_open(folder / ADAPTER_WEIGHTS, "pt") as weights:
                saved = set(weights.keys())
            # New layers are filled at random before their weights are read.
            with loading.own_random_state(self.model.device):
                self._adapted = PeftModel.from_pretrained(self.model, folder, torch_device=str(self.model.device))
        except (ValueError, RuntimeError, SafetensorError) as error:
            raise InvalidInput(f"the adapter in {folder} does not fit this model: {error}") from error
        if unmatched := saved ^ get_peft_model_state_dict(self._adapted, save_embedding_layers=False).keys():
            raise InvalidInput(f"the adapter in {folder} does not fit this model, at {min(unmatched)}")
        if torch.equal(before, probe_logits(self.model.eval())):
            raise InvalidInput(f"the adapter in {folder} changes no output, so it would be served as the base")
        self.adapter = _identity(folder)
        self._reversible = all(name.endswith((".lora_A.weight", ".lora_B.weight")) for name in saved)

    def merge(self) -> None:
        """Fold any adapter into the weights, where that is free speed.

        In bfloat16 it would round much of the adapter away, and merging into an embedding or the output head
        would change both where they share their weights.
        """
        ends = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        if self._adapted and self.model.dtype == torch.float32 and not any(hasattr(e, "base_layer") for e in ends):
            self._adapted.merge_and_unload()
            self._adapted, self._reversible = None, False

    def serves(self, checkpoint: Checkpoint, adapter: Path | None) -> bool:
        """Take off any other adapter than this one. False if that does not give exactly the checkpoint again."""
        if checkpoint != self.checkpoint:
            return False
        self.model.set_attn_implementation(self._attention)
        if self.adapter is None or (adapter and self.adapter == _identity(adapter)):
            return True
        if not self._reversible:
            return False
        self._adapted.unload()
        self.adapter = self._adapted = None
        return torch.equal(self._bare_logits, probe_logits(self.model))
