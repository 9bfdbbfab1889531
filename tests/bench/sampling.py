"""The rows `harvest` and `evaluate`: a study's step, on record, against transformers alone."""

import shutil
import tempfile
from functools import partial

from bench.models import MODEL, SEED, TASK, chat_of, fresh_ledger, load_for_peer, taught_by_oracle
from bench.race import Race, timed
from counterfoil.ledger import Arm, Ledger, Sampling
from counterfoil.pipeline import Study
from counterfoil.verifiers import workflow

ATTEMPTS, NEW_TOKENS = 16, 12
ROWS_AT_ONCE = 128
CPU_BATCHING = {"page_size": 16, "num_blocks": 2048, "max_batch_tokens": 256, "max_requests_per_batch": 32}
"""The fastest of fourteen settings that were tried. On a CPU its attention is dense over the whole batch."""


def generate(tokenizer, model, chats, **settings):
    at_once = ROWS_AT_ONCE // settings.get("num_return_sequences", 1)
    for start in range(0, len(chats), at_once):
        inputs = tokenizer.apply_chat_template(
            chats[start : start + at_once], add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(model.device)
        yield from model.generate(**inputs, max_new_tokens=NEW_TOKENS, **settings)[:, inputs.input_ids.shape[1] :]


def generate_batch(tokenizer, model, chats, **settings):
    from transformers import ContinuousBatchingConfig, GenerationConfig

    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True).input_ids
    config = GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=tokenizer.eos_token_id, **settings)
    batching = ContinuousBatchingConfig(**CPU_BATCHING if model.device.type == "cpu" else {})
    return [
        output.generated_tokens for output in model.generate_batch(prompts, config, batching, warmup=False).values()
    ]


def accepted_by_peer(decode, cases, adapter=None, **settings):
    """Load, sample and verify. Nothing is recorded."""
    from peft import PeftModel

    tokenizer, model = load_for_peer()
    if adapter:
        model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    replies = decode(tokenizer, model, [chat_of(case) for case in cases], **settings)
    asked = [case for case in cases for _ in range(settings.get("num_return_sequences", 1))]
    texts = [tokenizer.decode(reply, skip_special_tokens=True) for reply in replies]
    return [TASK.judge(case, text).outcome == "accepted" for case, text in zip(asked, texts, strict=True)]


def harvest(scratch):
    def ours(cases):
        with fresh_ledger(scratch) as ledger:
            # No case can reach `keep`, so every attempt is made, as the peers make them.
            settings = {"attempts": ATTEMPTS, "keep": ATTEMPTS, "sampling": Sampling(max_tokens=NEW_TOKENS)}
            seconds, targets = timed(
                lambda: Study.freeze(ledger, TASK, model=MODEL, harvest=cases, **settings).harvest()
            )
        assert targets.counts.completed == len(cases) * ATTEMPTS
        return seconds

    def peer(decode, cases):
        settings = {"do_sample": True, "temperature": 1.0, "top_k": 0, "num_return_sequences": ATTEMPTS}
        return timed(partial(accepted_by_peer, decode, cases, **settings))[0]

    for count, rounds in ((8, 2), (24, 1)):
        cases = workflow.demo(count, seed=SEED)
        peers = {decode.__name__: partial(peer, decode, cases) for decode in (generate, generate_batch)}
        yield Race(
            "harvest",
            f"{count} cases by {ATTEMPTS}",
            count * ATTEMPTS,
            "attempts",
            partial(ours, cases),
            peers,
            rounds=rounds,
        )


def evaluate(scratch):
    taught = workflow.demo(24, seed=SEED)
    with Ledger(scratch / "trained") as ledger:
        study, targets = taught_by_oracle(ledger, taught)
        adapter = study.train(targets, lr=5e-4, epochs=1)
        folder = ledger.adapter_folder(adapter)
    verdicts = {}

    def agreed(accepted):
        first = verdicts.setdefault(len(accepted), accepted)
        # In bfloat16, merging and batching change a few greedy replies.
        assert sum(ours != theirs for ours, theirs in zip(first, accepted, strict=True)) <= len(accepted) // 5

    def ours(cases):
        with tempfile.TemporaryDirectory(dir=scratch) as copy:
            shutil.copytree(scratch / "trained", copy, dirs_exist_ok=True)
            settings = {"arms": (Arm(name="adapter", model=adapter.id),), "sampling": Sampling(max_tokens=NEW_TOKENS)}
            with Ledger(copy) as ledger:
                seconds, report = timed(
                    lambda: Study.freeze(ledger, TASK, model=MODEL, sealed=cases, **settings).evaluate()
                )
        agreed(report.tally().successes("semantic"))
        return seconds

    def peer(cases):
        seconds, accepted = timed(partial(accepted_by_peer, generate, cases, folder, do_sample=False))
        agreed(accepted)
        return seconds

    for count, rounds in ((80, 2), (200, 1)):
        cases = workflow.demo(count, seed=SEED, avoid=taught)
        peers = {"generate, merged": partial(peer, cases)}
        yield Race("evaluate", f"{count} cases", count, "cases", partial(ours, cases), peers, rounds=rounds)
