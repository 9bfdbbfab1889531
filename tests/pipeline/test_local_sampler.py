import json
import math
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
import torch
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.extras import MissingExtra
from counterfoil.ledger.reasoning import split_reasoning
from counterfoil.ledger.settings import Sampling
from counterfoil.pipeline.chat import Chat, Prompt
from counterfoil.pipeline.checkpoints import resolve
from counterfoil.pipeline.local import TransformersSampler
from counterfoil.pipeline.local.attempts import Attempt, draw
from counterfoil.pipeline.local.attention import PackedModel
from counterfoil.pipeline.sampler import Request, SamplerError
from support.tiny_models import ALWAYS_THINKING, ask, replies, write_tiny_model

SAMPLER = TransformersSampler(dtype="float32", device="cpu")
GREEDY = Sampling(temperature=0, max_tokens=10)
WARM = Sampling(temperature=0.4, max_tokens=10)
PROMPTS = [ask(text) for text in ("a", "sort 3 1 2", "sort 3 1 2 and 9", "é " * 30, "long " * 130)]
PACKED, PLAIN = "shared prefixes", "one prompt at a time"
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 2.0}
MIXED = ["sliding_attention", "full_attention"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(autouse=True)
def steps_shorter_than_the_longest_prompt(monkeypatch):
    monkeypatch.setattr("counterfoil.pipeline.local.session._STEP_TOKENS", {"cpu": 512})


@pytest.fixture
def tokens_read(monkeypatch):
    counts, read = [], PackedModel.read

    def counting(self, groups, wanted):
        counts.append(sum(len(span.tokens) for group in groups for span in group))
        return read(self, groups, wanted)

    monkeypatch.setattr(PackedModel, "read", counting)
    return counts


def assert_matches_generate(name, prompts, batching):
    checkpoint = resolve(name)
    chat = Chat(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=torch.float32)
    with SAMPLER.open(name) as session:
        found = replies(session, [Request(prompt, GREEDY, 0) for prompt in prompts])
        assert session.engine["batching"] == batching
    for prompt, reply in zip(prompts, found, strict=True):
        ids = torch.tensor([chat.prompt(prompt, thinking=False).ids])
        output = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=10)
        tokens = output[0, ids.shape[1] :].tolist()
        assert (reply.prompt_tokens, reply.completion_tokens) == (ids.shape[1], len(tokens))
        assert reply.response == split_reasoning(chat.text(tokens))[1]
    assert len({reply.response for reply in found}) > 1


@pytest.mark.parametrize(
    ("architecture", "config", "batching"),
    [
        ("llama", {}, PACKED),
        ("qwen3", {}, PACKED),
        ("gpt2", {}, PACKED),
        ("phi3", {}, PACKED),
        ("mistral", {"sliding_window": 9}, PACKED),
        ("gemma3_text", {"sliding_window": 9, "layer_types": MIXED}, PACKED),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}, PACKED),
        ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 512}, PLAIN),
        ("gemma2", {"sliding_window": 9}, PLAIN),
        ("bloom", {}, PLAIN),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, PLAIN),
    ],
)
def test_greedy_replies_are_those_of_generate(tmp_path, architecture, config, batching):
    name = write_tiny_model(tmp_path, architecture, tie_word_embeddings=False, **config)
    assert_matches_generate(name, PROMPTS, batching)


@pytest.mark.model
def test_a_real_model_answers_as_it_does_under_generate():
    prompts = [ask("Name a colour."), ask("What is 2 + 2?")]
    assert_matches_generate("HuggingFaceTB/SmolLM2-135M-Instruct", prompts, PACKED)


def test_a_reply_depends_on_its_seed_and_not_on_its_company(tiny, monkeypatch):
    requests = [Request(prompt, WARM, seed) for prompt in PROMPTS[:4] for seed in range(12)]
    with SAMPLER.open(tiny) as session:
        together = replies(session, requests)
        assert [replies(session, [request])[0] for request in requests] == together
    assert len({reply.response for reply in together}) > 24
    with TransformersSampler("float32", "cpu", cache_bytes=50_000).open(tiny) as cramped:
        assert replies(cramped, requests[::-1]) == together[::-1]
    monkeypatch.setattr("counterfoil.pipeline.local.session.pack", lambda *_: None)
    with SAMPLER.open(tiny) as plain:
        assert replies(plain, requests) == together


def test_a_prompt_is_read_once_across_attempts_and_waves(tiny, tokens_read):
    one_token = Sampling(max_tokens=1)
    with SAMPLER.open(tiny) as session:
        tokens_read.clear()
        for wave in range(3):
            reply, *_ = replies(session, [Request(PROMPTS[4], one_token, 4 * wave + n) for n in range(4)])
    assert sum(tokens_read) == reply.prompt_tokens
    assert max(tokens_read) < reply.prompt_tokens


def test_identical_greedy_requests_cost_as_much_as_one(tiny, tokens_read):
    with SAMPLER.open(tiny) as session:
        tokens_read.clear()
        (reply,) = set(replies(session, [Request(PROMPTS[1], GREEDY, seed) for seed in range(5)]))
    assert sum(tokens_read) == reply.prompt_tokens + reply.completion_tokens - 1


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.6}, {"top_k": 4}, {"top_p": 0.7, "top_k": 6}])
def test_draws_follow_the_distribution_that_transformers_defines(settings):
    sampling = Sampling(**settings)
    logits = torch.full((1, 700), -math.inf)
    logits[0, [0, 3, 255, 256, 300, 511, 640, 699]] = torch.linspace(0, 2, 8)
    warped = TemperatureLogitsWarper(float(sampling.temperature))(None, logits)
    warped = TopPLogitsWarper(sampling.top_p)(None, TopKLogitsWarper(sampling.top_k or 700)(None, warped))
    expected = warped[0].double().softmax(-1)
    prompt = Prompt((1,), "", False)
    attempts = [Attempt(Request("", sampling, seed), prompt, frozenset()) for seed in range(4000)]
    draw(attempts, [logits[0]] * len(attempts))
    counts = Counter(attempt.tokens[0] for attempt in attempts)
    possible = expected.nonzero()[:, 0].tolist()
    assert sorted(counts) == possible
    assert chisquare([counts[token] for token in possible], expected[possible].numpy() * 4000).pvalue > 0.001


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_only_stop_tokens_come_from_the_generation_config(tmp_path, architecture):
    name = write_tiny_model(tmp_path, architecture)
    requests = [Request(PROMPTS[1], WARM, seed) for seed in range(8)]

    def sample(**settings):
        Path(name, "generation_config.json").write_text(json.dumps(settings))
        with SAMPLER.open(name) as session:
            return replies(session, requests)

    usual = sample()
    assert sample(do_sample=True, top_k=1, repetition_penalty=9.0, suppress_tokens=[*range(200)]) == usual
    assert "length" in {reply.finish for reply in usual}
    stopped = sample(eos_token_id=[*range(262)])
    assert {(reply.response, reply.finish, reply.completion_tokens) for reply in stopped} == {("", "stop", 1)}


def test_a_reply_cut_off_while_thinking_has_no_answer(tmp_path):
    with SAMPLER.open(write_tiny_model(tmp_path, template=ALWAYS_THINKING)) as session:
        (reply,) = replies(session, [Request(PROMPTS[1], Sampling(max_tokens=4, thinking=True), 0)])
    assert (reply.response, reply.finish) == ("", "reasoning")
    assert reply.reasoning


def test_an_overlong_prompt_is_refused_and_earlier_requests_still_finish(tiny):
    early = Request(PROMPTS[0], GREEDY, 0)
    with SAMPLER.open(tiny) as session:
        session.submit([early])
        with pytest.raises(InvalidInput, match="context of 1024"):
            session.submit([Request(PROMPTS[1], GREEDY, 0), Request(ask("x" * 1000), GREEDY, 0)])
        assert [request for request, _ in session.collect()] == [early]
        assert session.collect() == []


def test_prompts_are_checked_against_the_context_to_the_token(tmp_path):
    name = write_tiny_model(tmp_path, "gpt2", max_position_embeddings=30)
    fits = Sampling(temperature=0, max_tokens=10)
    SAMPLER.check(name, PROMPTS[:1], fits)
    with SAMPLER.open(name) as session:
        (reply,) = replies(session, [Request(PROMPTS[0], fits, 0)])
    assert reply.prompt_tokens + reply.completion_tokens == 30
    with pytest.raises(InvalidInput, match="20 tokens and max_tokens=11"):
        SAMPLER.check(name, PROMPTS[:1], Sampling(max_tokens=11))


def test_a_prompt_larger_than_the_cache_is_refused(tiny):
    sampler = TransformersSampler("float32", "cpu", cache_bytes=50_000)
    with sampler.open(tiny) as session, pytest.raises(InvalidInput, match="cache_bytes"):
        session.submit([Request(PROMPTS[4], GREEDY, 0)])


def test_shares_of_time_add_up_to_no_more_than_the_time_taken(tiny):
    with SAMPLER.open(tiny) as session:
        session.submit([Request(prompt, WARM, seed) for prompt in PROMPTS for seed in range(4)])
        started = time.perf_counter()
        shares = [reply.seconds for batch in iter(session.collect, []) for _, reply in batch]
        assert sum(shares) <= time.perf_counter() - started
    assert len(shares) == 20
    assert min(shares) > 0


def test_bfloat16_is_packed_too(tiny):
    with TransformersSampler("bfloat16", "cpu").open(tiny) as session:
        assert (session.engine["dtype"], session.engine["batching"]) == ("bfloat16", PACKED)
        assert replies(session, [Request(PROMPTS[1], WARM, 0)])[0].completion_tokens > 0


def test_logits_that_are_not_finite_are_an_error_and_not_a_reply():
    attempt = Attempt(Request("", GREEDY, 0), Prompt((1,), "", False), frozenset())
    with pytest.raises(SamplerError, match="not finite"):
        draw([attempt], [torch.tensor([0.0, math.nan])])


@pytest.mark.parametrize("settings", [{"dtype": "int4"}, {"device": "abacus"}, {"device": "cuda:99"}])
def test_a_wrong_setting_is_named(tiny, settings):
    (value,) = settings.values()
    with pytest.raises(InvalidInput, match=value), TransformersSampler(**settings).open(tiny):
        pass


def test_damaged_weights_are_a_clear_error(tmp_path):
    name = write_tiny_model(tmp_path)
    Path(name, "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InvalidInput, match="cannot load"), SAMPLER.open(name):
        pass


def test_a_missing_extra_gives_the_command(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(MissingExtra, match=r"peft.*pip install '\.\[train\]'"), SAMPLER.open(tiny):
        pass


def test_identifying_a_model_does_not_import_torch(tiny):
    script = (
        "import sys; from counterfoil.pipeline.local import TransformersSampler as S; "
        "S().identify(sys.argv[1]); print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tiny], text=True) == "set()\n"
