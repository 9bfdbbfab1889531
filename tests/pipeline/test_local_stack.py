"""Seeds that train together end as each would have alone."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from counterfoil.ledger import Ledger, Recipe
from counterfoil.ledger.settings import Objective
from counterfoil.pipeline import Study, TransformersSampler, TransformersTrainer
from counterfoil.pipeline.local import Example, training
from counterfoil.pipeline.local.curriculum import Target
from counterfoil.pipeline.local.stack import Row, Stack
from counterfoil.pipeline.trainer import Negative
from counterfoil.verifiers import workflow
from support.tiny_models import ask, write_tiny_model

TRAINER = TransformersTrainer("float32", "cpu")
SEEDS = [4, 0, 9]
# Some lengths are near enough to be padded into one pass, and some are not.
EXAMPLES = [
    Example(ask("word " * n), "reply"[: 1 + n % 5], negatives=(Negative("no", None, 1),)) for n in (1, 2, 8, 9, 30)
]
MOE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LONGROPE = {
    "original_max_position_embeddings": 64,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4},
}


def train(name, recipe, seeds, folder):
    """Each seed's log and weights."""
    with TRAINER.ahead(name, EXAMPLES, [(recipe, seed) for seed in seeds], False) as trainer:
        logs = [trainer(name, EXAMPLES, recipe, seed=s, thinking=False, folder=folder / str(s)).log for s in seeds]
    weights = [{path.name: load_file(path) for path in (folder / str(s)).glob("*.safetensors")} for s in seeds]
    return list(zip(logs, weights, strict=True))


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize(
    ("architecture", "config", "settings", "stacked"),
    [
        ("llama", {}, {}, True),
        ("llama", {"attention_bias": True}, {"batch_size": 2, "checkpoints": 2}, True),
        ("qwen3", {}, {"objective": Objective()}, True),
        ("mistral", {"sliding_window": 8}, {}, True),
        ("olmo", {"attention_bias": True, "clip_qkv": 2.0}, {}, True),
        ("bloom", {}, {}, True),
        ("qwen3_moe", MOE, {"modules": ("q_proj", "o_proj")}, True),
        ("qwen3_moe", MOE, {"dropout": 0}, False),
        ("llama", {"attention_dropout": 0.1}, {}, False),
        ("llama", {}, {"modules": ("q_proj", "lm_head")}, False),
        ("phi3", LONGROPE, {}, False),
        ("gpt2", {}, {}, False),
    ],
)
def test_each_seed_matches_its_solo_run(tmp_path, architecture, config, settings, stacked):
    name = write_tiny_model(tmp_path / "base", architecture, **config)
    recipe = Recipe(**{"lr": 1e-3, "epochs": 2, "dropout": 0.3} | settings)
    together = train(name, recipe, SEEDS, tmp_path / "together")
    assert len({tuple(log["loss"]) for log, _ in together}) == len(SEEDS)
    for seed, (log, weights) in zip(SEEDS, together, strict=True):
        ((solo_log, solo_weights),) = train(name, recipe, [seed], tmp_path / "solo")
        assert log["stack"] == (SEEDS if stacked else [seed])
        assert log["loss"] == pytest.approx(solo_log["loss"], abs=1e-3)
        torch.testing.assert_close(weights, solo_weights, atol=2e-4, rtol=0)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


def test_more_seeds_than_fit_train_in_turns(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MAX_LANES", 2)
    assert [log["stack"] for log, _ in train(tiny, Recipe(epochs=1), SEEDS, tmp_path)] == [[4, 0], [4, 0], [9]]


def test_the_gradient_under_dropout_is_the_slope_of_the_loss(tiny):
    stack = Stack(AutoModelForCausalLM.from_pretrained(tiny).requires_grad_(False), Recipe(dropout=0.5), [0, 1])
    rows = [Row(1, Target([5, 6, 7], [8, 9], 1), 11), Row(1, Target([9, 3], [4, 2], 1), 12)]
    stream, parameters = torch.Generator().manual_seed(0), stack.parameters(1)
    for parameter in parameters:
        parameter.normal_(0, 0.1, generator=stream)
    stack.losses(rows).sum().backward()
    assert not any(parameter.grad.any() for parameter in stack.parameters(0))
    for parameter in parameters:
        step = 1e-3 * parameter.grad / parameter.grad.norm()
        parameter += step
        above = stack.losses(rows).sum().item()
        parameter -= 2 * step
        below = stack.losses(rows).sum().item()
        parameter += step
        assert (above - below) / 2e-3 == pytest.approx(parameter.grad.norm().item(), rel=0.02)


def test_dropout_drops_its_share_of_each_layers_inputs_and_keeps_the_mean(tiny):
    stack = Stack(AutoModelForCausalLM.from_pretrained(tiny).requires_grad_(False), Recipe(dropout=0.25), [0])
    attention = stack.model.model.layers[0].self_attn
    # With these weights a layer adds its first 16 inputs, after dropout and times alpha / rank, to its output.
    for down, up in zip(*[iter(stack.parameters(0)[:4])] * 2, strict=True):
        down.copy_(torch.eye(*down.shape))
        up.copy_(torch.eye(*up.shape))
    factors = []

    def note(layer, inputs, output):
        factors.append(((output - layer.base_layer(*inputs))[..., :16] / inputs[0][..., :16] / 2).detach())

    for layer in (attention.q_proj, attention.k_proj):
        layer.register_forward_hook(note)
    for noise in (1, 2):
        stack.losses([Row(0, Target(list(range(252)), [1], 1), noise)])
    masks = torch.stack(factors).flatten(1) > 0.5
    assert torch.stack(factors).mean().item() == pytest.approx(1, abs=0.02)
    assert masks.float().mean(1).tolist() == pytest.approx([0.75] * 4, abs=0.03)
    assert (masks.float().corrcoef() - torch.eye(4)).abs().max() < 0.06


def test_a_study_records_stacked_seeds_in_order_and_resumes(tiny, tmp_path, monkeypatch):
    with Ledger(tmp_path) as ledger:
        settings = {"experiment": {"own": False, "oracle": True}, "sampling": {"max_tokens": 8}}
        backends = {"sampler": TransformersSampler("float32", "cpu"), "trainer": TRAINER}
        study = Study.freeze(ledger, workflow.Workflow(), model=tiny, harvest=workflow.demo(2), **settings, **backends)
        targets = study.harvest()
        first = study.train(targets, seed=2, epochs=1)
        adapters = study.train_seeds(targets, [3, 2, 1, 3], epochs=1)
        assert [adapter.seed for adapter in adapters] == [3, 2, 1, 3]
        assert (adapters[1], adapters[3]) == (first, adapters[0])
        assert [json.loads(ledger.text(one.log))["stack"] for one in ledger.adapters()] == [[2], [3, 1], [3, 1]]
        assert study.train_seeds(targets, [3, 2, 1, 3], epochs=1) == adapters
        stacks, train = [], training.train
        monkeypatch.setattr(training, "train", lambda *given: stacks.append(given[3]) or train(*given))
        for lost, retrained in ((0, 2), [[3, 1]]), ((1, 2), [[2], [3, 1]]):
            stacks.clear()
            for place in lost:
                shutil.rmtree(ledger.adapter_folder(adapters[place]))
            assert study.train_seeds(targets, [3, 2, 1, 3], epochs=1) == adapters
            assert stacks == retrained
        assert [ledger.check_adapter(one) for one in ledger.adapters()] == [[], [], []]
        assert ledger.audit().ok
