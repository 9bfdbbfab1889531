"""A base that stays loaded between sessions answers exactly as a fresh one does."""

import gc
import shutil
import weakref

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from counterfoil.ledger import InvalidInput, Sampling
from counterfoil.pipeline.local import TransformersSampler, loading, products
from counterfoil.pipeline.sampler import Request
from support.tiny_models import ask, replies, write_tiny_model

ADAPTERS = {
    "one": {"init_lora_weights": False},
    "two": {"init_lora_weights": False, "target_modules": ["v_proj"]},
    "whole head": {"init_lora_weights": False, "modules_to_save": ["lm_head"]},
    # Loading this kind rewrites the base's own weights.
    "pissa": {"init_lora_weights": "pissa", "r": 4},
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    home = tmp_path_factory.mktemp("models")
    name, other = write_tiny_model(home / "base"), write_tiny_model(home / "other", seed=1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for adapter, settings in ADAPTERS.items():
            model = get_peft_model(AutoModelForCausalLM.from_pretrained(name), LoraConfig(**settings))
            for weight in model.parameters():
                weight.data += weight.requires_grad * 0.2 * torch.randn_like(weight)
            model.save_pretrained(home / adapter, save_embedding_layers=False)
    return {"base": (name, None), "other": (other, None)} | {adapter: (name, home / adapter) for adapter in ADAPTERS}


@pytest.fixture
def loads(monkeypatch):
    loaded, load = [], loading.load_model
    monkeypatch.setattr(loading, "load_model", lambda *arguments: loaded.append(arguments) or load(*arguments))
    return loaded


def answer(sampler, model):
    with sampler.open(*model) as session:
        return tuple(replies(session, [Request(ask("hello"), Sampling(temperature=0, max_tokens=12), 0)]))


@pytest.mark.filterwarnings("ignore:PiSSA")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_session_sees_what_an_earlier_one_left(models, dtype):
    sampler = TransformersSampler(dtype, "cpu")
    fresh = {key: answer(sampler, model) for key, model in models.items()}
    assert len(set(fresh.values())) == len(models)
    with sampler.keeping():
        for key in models:
            sampler.prove(*models[key])
            assert answer(sampler, models["base"]) == fresh["base"]
            for then in (key, key, "two", "base"):
                assert answer(sampler, models[then]) == fresh[then]


def test_proving_two_adapters_and_sampling_a_pair_loads_the_base_once(models, loads):
    sampler = TransformersSampler("float32", "cpu")
    with sampler.keeping():
        for key in ("base", "one", "two"):
            sampler.prove(*models[key])
        answer(sampler, models["base"])
        answer(sampler, models["one"])
    assert len(loads) == 1
    answer(sampler, models["one"])
    answer(sampler, models["one"])
    assert len(loads) == 3


def test_a_sessions_cache_is_freed_while_its_model_is_kept(models):
    def tensors():
        return [one for one in gc.get_objects() if type(one) is torch.Tensor]

    sampler = TransformersSampler("float32", "cpu")
    with sampler.keeping():
        answer(sampler, models["base"])
        gc.disable()
        try:
            before = {id(one): one for one in tensors()}
            with sampler.open(*models["base"]) as session:
                session.submit([Request(ask("hello"), Sampling(max_tokens=n), n) for n in (2, 12)])
                session.collect()
                made = [weakref.ref(one) for one in tensors() if id(one) not in before]
            assert made
            assert [one().shape for one in made if one() is not None] == []
        finally:
            gc.enable()


def test_a_refused_adapter_leaves_nothing_behind(models, tmp_path):
    sampler, (name, folder) = TransformersSampler("float32", "cpu"), models["one"]
    (tmp_path / loading.ADAPTER_CONFIG).write_bytes((folder / loading.ADAPTER_CONFIG).read_bytes())
    (tmp_path / loading.ADAPTER_WEIGHTS).write_bytes((models["two"][1] / loading.ADAPTER_WEIGHTS).read_bytes())
    with sampler.keeping():
        before = answer(sampler, models["base"])
        with pytest.raises(InvalidInput, match="does not fit"), pytest.warns(UserWarning, match="missing"):
            sampler.prove(name, tmp_path)
        assert answer(sampler, models["base"]) == before


@pytest.mark.parametrize("tokens", [1, 2, 7, 32, 85, 160, 161])
def test_either_order_of_a_product_gives_torchs_result(tokens, monkeypatch):
    monkeypatch.setattr(products, "_REPACKS", True)
    stream = torch.Generator().manual_seed(tokens)
    inputs, weight, bias = (torch.randn(*shape, generator=stream) for shape in ((1, 24, tokens), (40, 24), (40,)))
    for matrix in (weight, weight.T.contiguous().T):
        found = products.linear(inputs.mT, matrix, bias)
        assert found.is_contiguous()
        torch.testing.assert_close(found, torch.nn.functional.linear(inputs.mT, weight, bias))


def test_an_adapter_that_was_overwritten_is_read_again(models, tmp_path):
    sampler, name = TransformersSampler("float32", "cpu"), models["base"][0]
    fresh = {key: answer(sampler, models[key]) for key in ("one", "two")}
    with sampler.keeping():
        for key, expected in fresh.items():
            shutil.copytree(models[key][1], tmp_path, dirs_exist_ok=True)
            assert answer(sampler, (name, tmp_path)) == expected
