"""What is refused before it can cost an opening or decide a verdict."""

import math

import pytest

from counterfoil.ledger import InvalidInput, Ledger, Opening, Sampling
from counterfoil.pipeline import SamplerError, TransformersSampler
from counterfoil.pipeline.chat import Chat
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.sampler import Request, prove
from counterfoil.pipeline.serving import OpenAISampler, VllmSampler
from counterfoil.pipeline.serving.proof import prove_adapter
from support.model_server import Loopback
from support.scripted import scripted_study
from support.tiny_models import ask, replies, write_tiny_model

LONG = Sampling(max_tokens=100)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


def token_server(name, **card):
    """Plays vLLM or llama.cpp, with the adapter of another ledger loaded. Every reply is cut off after two tokens."""
    chat, adapters = Chat(resolve(name)), ["counterfoil-theirs"]

    async def answer(path, body, request):
        if path == "models":
            return {"data": [{"id": name, **card}, *({"id": one, "parent": name} for one in adapters)]}
        if path == "load_lora_adapter":
            adapters.append(body["lora_name"])
        if path == "/detokenize":
            return {"content": chat.text(body["tokens"])}
        if path != "completions":
            return []
        choice = {"text": chat.text(body["prompt"]), "token_ids": [5, 6], "prompt_token_ids": body["prompt"]}
        choice |= {"finish_reason": "length", "logprobs": {"top_logprobs": [{"a": -1 - (body["model"] != name)}]}}
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": 2}
        return {"model": body["model"], "choices": [choice], "usage": usage}

    return Loopback(answer)


@pytest.mark.parametrize(
    "card", [{"owned_by": "vllm", "max_model_len": 64}, {"owned_by": "llamacpp", "meta": {"n_ctx": 64}}]
)
def test_a_servers_context_decides_no_verdict(tiny, card):
    with token_server(tiny, **card) as server:
        sampler = OpenAISampler(server.url, tries=1)
        with pytest.raises(InvalidInput, match="context of 64"):
            sampler.check(tiny, [ask("Hi")], LONG)
        with sampler.open(tiny) as session:
            with pytest.raises(InvalidInput, match="context of 64"):
                session.submit([Request(ask("Hi"), LONG, 0)])
            assert replies(session, [Request(ask("Hi"), Sampling(max_tokens=2), 0)])[0].finish == "length"
            with pytest.raises(SamplerError, match="cut off after 2 tokens, short of max_tokens=3"):
                replies(session, [Request(ask("Hi"), Sampling(max_tokens=3), 0)])
    with pytest.raises(InvalidInput, match="context of 1024"):
        sampler.check(tiny, [ask("Hi")], Sampling(max_tokens=1024))


def test_a_server_restarted_with_a_smaller_context_costs_no_opening(tiny, tmp_path):
    def study_on(server):
        sampler = OpenAISampler(server.url, tries=1)
        return scripted_study(ledger, model=tiny, sampling=LONG, arms=[{"name": "base"}], sampler=sampler)

    with Ledger(tmp_path) as ledger:
        with token_server(tiny, owned_by="vllm", max_model_len=1024) as server:
            study_on(server)
        with token_server(tiny, owned_by="vllm", max_model_len=64) as server:
            resumed = study_on(server)
            with pytest.raises(InvalidInput, match="context of 64"):
                resumed.evaluate()
        assert not ledger.records(Opening)


@pytest.mark.parametrize(("given", "context"), [(64, 64), (2048, 2048), (-1, 1024)])
def test_prompts_are_checked_against_the_engines_options(tiny, given, context):
    with pytest.raises(InvalidInput, match=f"context of {context}"):
        VllmSampler(options={"max_model_len": given}).check(tiny, [ask("Hi")], Sampling(max_tokens=4096))


def test_the_base_is_compared_only_with_this_samplers_adapters_that_are_still_there(tiny, tmp_path):
    def probed():
        server.seen.clear()
        sampler.prove(tiny, None)
        return {body["model"] for path, body in server.seen if path == "completions"} - {tiny}

    (tmp_path / "adapter").mkdir()
    (tmp_path / "adapter/adapter_config.json").write_text("{}")
    with token_server(tiny, owned_by="vllm") as server:
        sampler = OpenAISampler(server.url, tries=1)
        assert probed() == set()
        sampler.prove(tiny, tmp_path / "adapter")
        loaded = {body["lora_name"] for path, body in server.seen if path == "load_lora_adapter"}
        assert len(loaded) == 1
        assert probed() == loaded
        (tmp_path / "adapter").rename(tmp_path / "moved")
        assert probed() == set()


@pytest.mark.parametrize("top", [{1: math.nan}, {1: -3.0, 2: math.nan}, {1: -math.inf}, {}])
def test_log_probabilities_that_are_not_numbers_prove_nothing(top):
    with pytest.raises(SamplerError, match="missing or not finite"):
        prove_adapter("it", lambda: [{1: -1.0, 2: -2.0}], lambda: [top])


def test_the_default_sampler_proves_its_adapters(tiny, tmp_path):
    with pytest.raises(InvalidInput, match="is not an adapter"):
        prove(TransformersSampler("float32", "cpu"), tiny, tmp_path)
