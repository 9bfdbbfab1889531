"""The rows `train` and `seeds`: a study's training, on record, against TRL's SFTTrainer on the same steps."""

import json
import statistics
import tempfile
from functools import partial

from bench.models import MODEL, SEED, TASK, chat_of, fresh_ledger, load_for_peer, taught_by_oracle
from bench.race import Race, timed
from counterfoil.ledger import Recipe
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.local import Example, curriculum
from counterfoil.verifiers import workflow

SETTINGS = {"lr": 5e-4, "epochs": 2}
RECIPE = Recipe(**SETTINGS)
MEAN_LOSS_TOLERANCE, LEAST_CORRELATION = 0.1, 0.9
"""Between the losses of two runs that differ in their first weights and their dropout."""


def with_trl(targets, seed, scratch):
    """Each step's loss. TRL is handed our tokens, order and rates, and has checkpointing and saving switched off."""
    import torch
    from datasets import Dataset
    from peft import LoraConfig, get_peft_model
    from transformers import PrinterCallback
    from trl import SFTConfig, SFTTrainer

    rows = [
        {"input_ids": [*one.prompt, *one.completion], "labels": [*[-100] * len(one.prompt), *one.completion]}
        for (one,) in curriculum.batches(targets, RECIPE, seed)
    ]
    tokenizer, model = load_for_peer()
    torch.manual_seed(seed)
    lora = {"r": RECIPE.rank, "lora_alpha": RECIPE.alpha, "lora_dropout": RECIPE.dropout}
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **lora))
    optimizer = torch.optim.AdamW(
        [one for one in model.parameters() if one.requires_grad], 1, weight_decay=0, fused=True
    )
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(curriculum.learning_rate, RECIPE, steps=len(rows)))
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        config = SFTConfig(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=1,
            train_sampling_strategy="sequential",
            dataset_kwargs={"skip_prepare_dataset": True},
            activation_checkpointing=False,
            bf16=model.dtype == torch.bfloat16,
            use_cpu=model.device.type == "cpu",
            dataloader_pin_memory=False,
            save_strategy="no",
            logging_steps=1,
            report_to="none",
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            model,
            config,
            train_dataset=Dataset.from_list(rows),
            processing_class=tokenizer,
            optimizers=(optimizer, rates),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        model.save_pretrained(folder, save_embedding_layers=False)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def race(row, cases, seeds, rounds, scratch):
    examples = [Example(json.dumps(chat_of(case)), TASK.solve(case)) for case in cases]
    targets = curriculum.tokenize(Chat(resolve(MODEL)), examples, thinking=False)
    curves = {}

    def ours():
        with fresh_ledger(scratch) as ledger:
            study, sealed = taught_by_oracle(ledger, cases)
            seconds, adapters = timed(partial(study.train_seeds, sealed, seeds, **SETTINGS))
            curves["ours"] = [json.loads(ledger.text(adapter.log))["loss"] for adapter in adapters]
        return seconds

    def peer():
        seconds, curves["TRL"] = timed(lambda: [with_trl(targets, seed, scratch) for seed in seeds])
        return seconds

    steps, tokens = RECIPE.epochs * len(cases), statistics.mean(target.read for target in targets)
    label = f"{len(seeds)} x {steps} steps of {tokens:.0f} tokens"
    yield Race(row, label, len(seeds) * steps, "steps", ours, {"TRL": peer}, rounds=rounds)
    # The first step comes before any update, so there the two must agree to within rounding.
    for our, their in zip(curves["ours"], curves["TRL"], strict=True):
        assert abs(our[0] - their[0]) < 0.05 * their[0], (our, their)
    steps_of = [[loss for curve in curves[side] for loss in curve] for side in ("ours", "TRL")]
    our_mean, their_mean = map(statistics.mean, steps_of)
    correlation = statistics.correlation(*steps_of)
    print(f"mean loss {our_mean:.3f}, TRL's {their_mean:.3f}; correlation {correlation:.3f}\n")
    assert correlation > LEAST_CORRELATION
    assert abs(our_mean - their_mean) < MEAN_LOSS_TOLERANCE * their_mean


def train(scratch):
    yield from race("train", workflow.demo(6, seed=SEED), [0], 3, scratch)
    yield from race("train", workflow.demo(43, seed=SEED), [0], 1, scratch)


def seeds(scratch):
    yield from race("seeds", workflow.demo(2, seed=SEED), range(8), 1, scratch)
    yield from race("seeds", workflow.demo(10, seed=SEED), range(8), 1, scratch)
