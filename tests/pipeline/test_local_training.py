import json
import math
import os
import subprocess
import sys

import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.settings import Recipe, Sampling
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.local import Example, TransformersSampler, train_lora
from counterfoil.pipeline.local.curriculum import learning_rate
from counterfoil.pipeline.local.training import TrainingError
from counterfoil.pipeline.sampler import Request
from support.tiny_models import THINKING, ask, peft_at_start, replies, write_tiny_model

SAMPLER = TransformersSampler("float32", "cpu")
EXAMPLES = [Example(ask("one"), "uno", "hm"), Example(ask("three?"), "tres", "oh")]
MEMORIZE, BRIEF = Recipe(lr=1e-2, epochs=40, dropout=0), Recipe(lr=1e-2, epochs=2)
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"), "qwen3", template=THINKING)


def train(name, folder, recipe=BRIEF, examples=EXAMPLES, *, seed=0, thinking=False, dtype="float32"):
    return train_lora(name, examples, recipe, seed=seed, thinking=thinking, folder=folder, dtype=dtype, device="cpu")


def answers(name, adapter=None, thinking=False, sampler=SAMPLER):
    sampling = Sampling(temperature=0, max_tokens=16, thinking=thinking)
    with sampler.open(name, adapter) as session:
        return replies(session, [Request(example.prompt, sampling, 0) for example in EXAMPLES])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("thinking", [False, True])
def test_an_adapter_gives_its_targets_and_stops_and_the_base_is_untouched(tiny, tmp_path, thinking):
    base = answers(tiny, thinking=thinking)
    served = [example._replace(served=reply.served) for example, reply in zip(EXAMPLES, base, strict=True)]
    trained = train(tiny, tmp_path, MEMORIZE, served, thinking=thinking)
    assert trained.steps == len(json.loads(json.dumps(trained.log))["loss"]) == 80
    assert [reply[:3] for reply in answers(tiny, tmp_path, thinking)] == [
        (example.response, example.reasoning if thinking else None, "stop") for example in EXAMPLES
    ]
    assert answers(tiny, thinking=thinking) == base


def test_bfloat16_trains_and_serves_unmerged(tiny, tmp_path):
    assert train(tiny, tmp_path, MEMORIZE, dtype="bfloat16").log["dtype"] == "bfloat16"
    found = answers(tiny, tmp_path, sampler=TransformersSampler("bfloat16", "cpu"))
    assert [reply.response for reply in found] == ["uno", "tres"]


def test_training_matches_a_plain_peft_loop_on_a_padded_batch(tiny, tmp_path):
    recipe = Recipe(lr=1e-3, epochs=4, batch_size=2, dropout=0)
    trained = train(tiny, tmp_path, recipe, seed=3)
    chat = Chat(resolve(tiny))
    ids, labels = torch.zeros(2, 50, dtype=torch.long), torch.full((2, 50), -100)
    for row, example in enumerate(EXAMPLES):
        prompt = chat.prompt(example.prompt, thinking=False)
        tokens = torch.tensor([*prompt.ids, *chat.completion(prompt, example.response, None, thinking=False)])
        ids[row, : len(tokens)] = tokens
        labels[row, len(prompt.ids) : len(tokens)] = tokens[len(prompt.ids) :]
    model = peft_at_start(tiny, 3, tmp_path / "start")
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0)
    for step, logged in enumerate(trained.log["loss"]):
        loss = model(input_ids=ids, labels=labels).loss
        assert logged == pytest.approx(loss.item(), abs=1e-4)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, step, 4)
        optimizer.step()
        optimizer.zero_grad()
    expected = get_peft_model_state_dict(model, save_embedding_layers=False)
    torch.testing.assert_close(load_file(tmp_path / WEIGHTS), expected, atol=1e-4, rtol=0)


def test_the_rate_warms_up_then_follows_a_cosine():
    rates = [learning_rate(Recipe(lr=1, warmup=0.3), step, 10) for step in range(10)]
    assert rates[:4] == [0.25, 0.5, 0.75, 1]
    assert rates[9] == pytest.approx((1 + math.cos(math.pi * 6 / 7)) / 2)
    assert learning_rate(Recipe(), 0, 1) > 0


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize(
    ("architecture", "config", "modules"),
    [
        ("llama", {}, ()),
        ("llama", {"tie_word_embeddings": True}, ("lm_head",)),
        ("gpt2", {}, ()),
        ("phi3", {}, ()),
        ("bloom", {}, ()),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}, ()),
    ],
)
def test_the_folder_is_an_ordinary_peft_adapter(tmp_path, architecture, config, modules):
    name, folder = write_tiny_model(tmp_path / "base", architecture, **config), tmp_path / "adapter"
    train(name, folder, Recipe(lr=1e-2, epochs=5, dropout=0, modules=modules))
    assert sorted(contents(folder)) == ["adapter_config.json", WEIGHTS]
    assert str(tmp_path).encode() not in contents(folder)["adapter_config.json"]
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(name), folder)
    assert model.peft_config["default"].base_model_name_or_path == "base"
    chat = Chat(resolve(name))
    ids = torch.tensor([chat.prompt(EXAMPLES[0].prompt, thinking=False).ids])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=16)
    assert chat.text(output[0, ids.shape[1] :].tolist()) == answers(name, folder)[0].response


def test_a_seed_gives_the_same_bytes_in_another_process(tiny, tmp_path):
    state = torch.get_rng_state()
    train(tiny, tmp_path / "here")
    train(tiny, tmp_path / "other", seed=1)
    answers(tiny, tmp_path / "here")
    assert torch.equal(torch.get_rng_state(), state)
    script = (
        "import sys; from counterfoil.pipeline.local import *; from counterfoil.ledger.settings import *; "
        f"train_lora(sys.argv[1], {EXAMPLES!r}, {BRIEF!r}, seed=0, thinking=False, folder=sys.argv[2], "
        "dtype='float32', device='cpu')"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", script, tiny, tmp_path / "there"], check=True, env=environment)
    assert contents(tmp_path / "here") == contents(tmp_path / "there") != contents(tmp_path / "other")


def test_short_memory_turns_on_checkpointing_and_changes_nothing(tiny, tmp_path, monkeypatch):
    assert not train(tiny, tmp_path / "roomy").log["checkpointing"]
    monkeypatch.setattr("counterfoil.pipeline.local.loading.free_bytes", lambda _: 1000)
    assert train(tiny, tmp_path / "short").log["checkpointing"]
    assert contents(tmp_path / "short") == contents(tmp_path / "roomy")


def test_only_the_named_modules_are_adapted(tiny, tmp_path):
    train(tiny, tmp_path, Recipe(modules=("q_proj", "v_proj"), epochs=1))
    assert {key.split(".")[-3] for key in load_file(tmp_path / WEIGHTS)} == {"q_proj", "v_proj"}


@pytest.mark.parametrize(
    ("recipe", "examples", "error", "message"),
    [
        (BRIEF, [], InvalidInput, "nothing to train on"),
        (BRIEF, [*EXAMPLES, Example(ask("a"), "x" * 1024)], InvalidInput, "target 3 .* context of 1024"),
        (BRIEF, [Example(ask("a"), "b", served="0" * 64)], InvalidInput, "other prompt tokens"),
        (Recipe(modules=("q_proj", "v_prj")), EXAMPLES, InvalidInput, "'v_prj'.*v_proj"),
        (Recipe(lr=1e15, alpha=10**15), EXAMPLES, TrainingError, "not finite"),
    ],
)
def test_a_run_that_cannot_be_right_saves_nothing(tiny, tmp_path, recipe, examples, error, message):
    with pytest.raises(error, match=message):
        train(tiny, tmp_path, recipe, examples)
    assert not contents(tmp_path)


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda weights: {key: 0 * value for key, value in weights.items()}, "changes no output"),
        (lambda weights: {key.replace(".1.", ".7."): value for key, value in weights.items()}, "not fit"),
        (lambda weights: {key: value[:3].clone() for key, value in weights.items()}, "not fit"),
    ],
)
def test_an_adapter_that_does_not_apply_is_refused(tiny, tmp_path, spoil, message):
    with pytest.raises(InvalidInput, match="not an adapter"):
        answers(tiny, tmp_path)
    train(tiny, tmp_path)
    save_file(spoil(load_file(tmp_path / WEIGHTS)), tmp_path / "spoiled")
    (tmp_path / "spoiled").replace(tmp_path / WEIGHTS)
    with pytest.raises(InvalidInput, match=message):
        answers(tiny, tmp_path)
