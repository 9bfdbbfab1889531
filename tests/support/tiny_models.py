"""Tiny chat models with random weights and a byte-level tokenizer, which load in milliseconds."""

import json
from pathlib import Path

import torch
from peft import PeftModel
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from counterfoil.ledger import Recipe
from counterfoil.pipeline.local import Example, train_lora
from counterfoil.pipeline.sampler import Request

_TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
CHATML = _TURNS + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
THINKING = _TURNS + (
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
"""Qwen3's convention: with thinking off, the prompt ends in an empty think block."""
ALWAYS_THINKING = _TURNS + "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"


def write_tiny_model(folder, architecture="llama", *, template=CHATML, seed=0, eos="<|im_end|>", **config):
    """Save a two-layer model in `folder`, and return the name by which samplers and trainers know it."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: at for at, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<|im_start|>", "<|im_end|>"])
    core.add_tokens(["<think>", "</think>"])
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", len(alphabet))])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token=eos, pad_token=eos, chat_template=template
    )
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 1024,
        # Large enough that the next token depends on the whole context.
        "initializer_range": 0.3,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings | config))
    model.save_pretrained(Path(folder))
    tokenizer.save_pretrained(Path(folder))
    return str(folder)


def ask(text):
    """A prompt of one user message."""
    return json.dumps([{"role": "user", "content": text}])


def replies(session, requests: list[Request]):
    """Every request's reply, in order, with the time left out so that replies can be compared."""
    session.submit(requests)
    found = {}
    while len(found) < len(requests):
        found.update(session.collect())
    return [found[request]._replace(seconds=0.0) for request in requests]


def peft_at_start(name, seed, folder):
    """An ordinary peft model with the weights that training starts from. A first step leaves the A matrices alone."""
    recipe, examples = Recipe(max_steps=1, dropout=0), [Example(ask("a"), "b")]
    train_lora(name, examples, recipe, seed=seed, thinking=False, folder=folder, dtype="float32", device="cpu")
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(name), folder, is_trainable=True)
    for key, weight in model.named_parameters():
        if "lora_B" in key:
            weight.data.zero_()
    return model
