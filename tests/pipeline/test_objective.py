"""The objective of docs/repair-training.md: its weights, its value, its gradient, and checkpoints."""

import pytest
import torch
from msgspec.structs import replace
from peft import get_peft_model_state_dict
from safetensors.torch import load_file

from counterfoil.ledger import InvalidInput, Recipe
from counterfoil.ledger.settings import Objective, Weight
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.local import Example, preference, train_lora
from counterfoil.pipeline.local.curriculum import learning_rate
from counterfoil.pipeline.objective import Admitted, examples_for
from counterfoil.pipeline.trainer import Negative
from support.tiny_models import ask, peft_at_start, write_tiny_model

WEIGHTS = "adapter_model.safetensors"
DOUBLED = (Weight(label="certified", weight=2), Weight(label="protected_regression", weight=2))
FULL = Objective(beta=10, balance=True, weights=DOUBLED)


def admitted(case, route, label, negative=False):
    return Admitted(Example(ask(case), label), case, route, label, negative)


TARGETS = [
    admitted("a", "bit-mask", "certified"),
    admitted("a", "bit-mask", "equal_rank", True),
    admitted("a", "bit-mask", "protected_regression", True),
    admitted("b", "additive", "progress"),
    admitted("b", "additive", "equal_rank", True),
    admitted("c", "additive", "progress"),
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


def train(name, folder, recipe, examples=None):
    examples = examples or examples_for(recipe, TARGETS)
    return train_lora(name, examples, recipe, seed=3, thinking=False, folder=folder, dtype="float32", device="cpu")


def test_the_worked_example_of_the_docs():
    example = examples_for(Recipe(objective=FULL), TARGETS)[0]
    chosen, equal, regression = (torch.tensor(loss, requires_grad=True) for loss in (0.5, 0.5, 0.6))
    rejected = zip((equal, regression), (one.weight for one in example.negatives), strict=True)
    # 1.5 * (2 * 0.5 + (1 * 0.693147 + 2 * 0.313262) / 2)
    assert preference.backward(chosen, example.weight, rejected, FULL.beta) == pytest.approx(2.489753, abs=1e-5)
    # The slope of softplus is 0.5 at 0, and 0.268941 at -1.
    slopes = [3 + 3.75 + 4.034121, -3.75, -4.034121]
    assert [one.grad.item() for one in (chosen, equal, regression)] == pytest.approx(slopes, abs=1e-4)


def test_each_route_weighs_the_same_and_the_mean_weight_is_one():
    examples = examples_for(Recipe(objective=Objective(balance=True)), TARGETS)
    assert [one.weight for one in examples] == [1.5, 0.75, 0.75]
    assert [[one.weight for one in example.negatives] for example in examples] == [[0.75, 0.75], [0.75], []]


def test_a_weight_of_zero_leaves_a_negative_out():
    objective = Objective(weights=(Weight(label="protected_regression", weight=0),))
    assert examples_for(Recipe(objective=objective), TARGETS)[0].negatives == (Negative("equal_rank", None, 1),)


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(objective=Objective(preference=0))])
def test_without_a_preference_term_no_negative_reaches_the_trainer(recipe):
    assert examples_for(recipe, TARGETS) == [one.example for one in TARGETS if not one.negative]


@pytest.mark.parametrize(("share", "kept"), [(0.001, 1), (0.07, 7), (0.55, 55), (1, 100)])
def test_a_share_is_the_first_cases(share, kept):
    targets = [admitted(str(number), "", "") for number in range(100)]
    assert examples_for(Recipe(share=share), targets) == [one.example for one in targets[:kept]]


@pytest.mark.parametrize(
    ("objective", "targets", "says"),
    [
        (Objective(weights=(Weight(label="certifed", weight=2),)), TARGETS, "'certifed'.*'certified'"),
        (Objective(weights=DOUBLED * 2), TARGETS, "2 times"),
        (Objective(), TARGETS[-1:], "no negative"),
    ],
)
def test_an_objective_that_would_do_nothing_is_refused(objective, targets, says):
    with pytest.raises(InvalidInput, match=says):
        examples_for(Recipe(objective=objective), targets)


def test_training_matches_the_formula_written_out_in_one_graph(tiny, tmp_path):
    recipe = Recipe(lr=1e-3, epochs=3, batch_size=3, dropout=0, objective=FULL)
    trained, chat = train(tiny, tmp_path, recipe), Chat(resolve(tiny))
    model = peft_at_start(tiny, 3, tmp_path / "start")
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0)

    def mean_loss(case, response):
        prompt = chat.prompt(ask(case), thinking=False)
        answer = chat.completion(prompt, response, None, thinking=False)
        labels = torch.tensor([[-100] * len(prompt.ids) + answer])
        return model(input_ids=torch.tensor([[*prompt.ids, *answer]]), labels=labels).loss

    def pair(case, chosen, rejected):
        return -torch.nn.functional.logsigmoid(10 * (mean_loss(case, rejected) - chosen))

    for step, logged in enumerate(trained.log["loss"]):
        a, b, c = mean_loss("a", "certified"), mean_loss("b", "progress"), mean_loss("c", "progress")
        first = 2 * a + (pair("a", a, "equal_rank") + 2 * pair("a", a, "protected_regression")) / 2
        loss = (1.5 * first + 0.75 * (b + pair("b", b, "equal_rank")) + 0.75 * c) / 3
        assert logged == pytest.approx(loss.item(), abs=1e-3)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, step, 3)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(
        load_file(tmp_path / WEIGHTS), get_peft_model_state_dict(model, save_embedding_layers=False), atol=2e-4, rtol=0
    )


def test_short_memory_changes_nothing_under_an_objective(tiny, tmp_path, monkeypatch):
    recipe = Recipe(lr=1e-2, epochs=1, objective=FULL)
    train(tiny, tmp_path / "roomy", recipe)
    monkeypatch.setattr("counterfoil.pipeline.local.loading.free_bytes", lambda _: 1000)
    assert train(tiny, tmp_path / "short", recipe).log["checkpointing"]
    assert (tmp_path / "short" / WEIGHTS).read_bytes() == (tmp_path / "roomy" / WEIGHTS).read_bytes()


def test_checkpoints_are_evenly_spaced_and_leave_the_final_adapter_as_it_was(tiny, tmp_path):
    recipe = Recipe(lr=1e-2, max_steps=7, epochs=1)
    assert train(tiny, tmp_path / "one", recipe).steps == 7
    train(tiny, tmp_path / "three", replace(recipe, checkpoints=3))
    saved = {path.name: path.read_bytes() for path in (tmp_path / "three").glob("*.safetensors")}
    assert saved.keys() == {f"step-2.{WEIGHTS}", f"step-4.{WEIGHTS}", WEIGHTS}
    assert len(set(saved.values())) == 3
    assert saved[WEIGHTS] == (tmp_path / "one" / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("recipe", "examples", "says"),
    [
        (Recipe(max_steps=2, checkpoints=3), None, "3 checkpoints in 2 steps"),
        (Recipe(objective=FULL), [Example(ask("a"), "b", negatives=(Negative("x" * 1024, None, 1),))], "context"),
    ],
)
def test_a_run_that_cannot_be_right_saves_nothing(tiny, tmp_path, recipe, examples, says):
    with pytest.raises(InvalidInput, match=says):
        train(tiny, tmp_path, recipe, examples)
    assert not list(tmp_path.iterdir())
