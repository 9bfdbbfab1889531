"""Sampling and LoRA training in this process, on transformers and peft. Importing it loads neither."""

from counterfoil.pipeline.local.api import TransformersSampler, TransformersTrainer, train_lora
from counterfoil.pipeline.trainer import Example, Trained

__all__ = ["Example", "Trained", "TransformersSampler", "TransformersTrainer", "train_lora"]
