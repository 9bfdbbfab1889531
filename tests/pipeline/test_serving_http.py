"""Studies against a loopback server that misbehaves."""

import asyncio
import json
import logging
import threading
import time
import traceback
from base64 import b64encode
from collections import Counter
from email.utils import formatdate

import pytest
from aiohttp import web

from counterfoil.ledger import Candidate, InvalidInput, Ledger, Model, Opening, Receipt, Sampling
from counterfoil.pipeline import Experiment, SamplerError
from counterfoil.pipeline.sampler import Request
from counterfoil.pipeline.serving import OpenAISampler, Router
from support.model_server import Loopback, adder, chat_reply
from support.scripted import ScriptedSampler, adding, scripted_study, sums

SECRET = "sk-Very/Secret+9"


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "ledger") as ledger:
        yield ledger


def client(server, **settings):
    return OpenAISampler(server.url, **{"declared": True, "backoff": 0.001, "tries": 3, "concurrency": 4} | settings)


def harvest(ledger, server, cases=12, **settings):
    return scripted_study(ledger, sampler=client(server, **settings), harvest=sums(0, cases)).harvest()


def admitted(ledger, targets):
    chosen = [ledger[ledger[one].candidate] for one in targets.admissions]
    return [(one.case, one.attempt, one.response) for one in chosen]


def verdicts(ledger):
    return Counter((one.case, ledger[one.candidate].attempt, one.outcome) for one in ledger.records(Receipt))


@pytest.fixture(scope="module")
def faultless(tmp_path_factory):
    with Loopback(adder()) as server, Ledger(tmp_path_factory.mktemp("faultless")) as ledger:
        return admitted(ledger, harvest(ledger, server)), verdicts(ledger)


def one_reply(answer, sampling=None, **settings):
    async def fixed(body, tries, request):
        return answer

    with Loopback(adder(fixed)) as server, client(server, **settings).open("base") as session:
        session.submit([Request('[{"role":"user","content":"Hi"}]', sampling or Sampling(thinking=True), 2**40 + 7)])
        return session.collect()[0][1], server.seen[-1][1]


async def inject(kind, request):
    if kind == "stall":
        await asyncio.sleep(3600)
    if kind == "half":
        request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n{"choices":[')
    if kind in ("cut", "half"):
        request.transport.close()
    return {
        "null": chat_reply(None),
        "abort": chat_reply("17", "abort"),
        "no finish": chat_reply("17", None),
        "no choice": {"choices": []},
        "html": web.Response(text="<html>Gateway</html>"),
    }.get(kind) or web.Response(status=kind if isinstance(kind, int) else 200, text="busy")


def test_no_fault_becomes_a_verdict(ledger, faultless):
    kinds, injected = [429, 500, 503, "cut", "half", "null", "abort", "no finish", "no choice", "html"], Counter()

    async def fault(body, tries, request):
        if tries <= 2:
            kind = kinds[injected.total() % len(kinds)] if injected.total() != 5 else "stall"
            injected[kind] += 1
            return await inject(kind, request)
        return None

    with Loopback(adder(fault)) as server:
        targets = harvest(ledger, server, timeout=1.5, tries=6)
    assert set(injected) == {*kinds, "stall"}
    assert (admitted(ledger, targets), verdicts(ledger)) == faultless
    assert ledger.audit(verifiers=[adding()]).ok


@pytest.mark.parametrize("kind", [429, 500, 503, 400, 404, "cut", "null", "stall", "gone"])
def test_a_dead_server_stops_the_run_and_closes_no_slot(ledger, faultless, kind):
    async def fault(body, tries, request):
        if len(server.seen) <= 10:
            return None
        if kind == "gone":
            threading.Thread(target=server.die).start() if len(server.seen) == 11 else None
            await asyncio.sleep(3600)
        return await inject(kind, request)

    # A connection that is accepted as the server dies is neither answered nor closed.
    patience = {"stall": {"timeout": 1, "tries": 1}, "gone": {"timeout": 3}}.get(kind, {})
    with Loopback(adder(fault)) as server, pytest.raises(SamplerError, match="run again to resume"):
        harvest(ledger, server, **patience)
    kept = ledger.records(Candidate)
    assert kept
    assert not any(one.failure for one in kept)
    with Loopback(adder()) as server:
        targets = harvest(ledger, server)
    assert len(server.seen) - 1 == targets.counts.requests - len(kept)
    assert (admitted(ledger, targets), verdicts(ledger)) == faultless
    assert not any(thread.name == "counterfoil-http" for thread in threading.enumerate())


@pytest.mark.parametrize("kind", [500, 400, "null"])
def test_a_request_that_a_well_server_cannot_answer_is_a_recorded_failure(ledger, kind):
    async def fault(body, tries, request):
        return await inject(kind, request) if "Add 3 " in body["messages"][0]["content"] else None

    with Loopback(adder(fault)) as server:
        study = scripted_study(ledger, sampler=client(server), attempts=2)
        assert study.harvest().counts.failed == 2
    failed = [one for one in ledger.records(Candidate) if one.failure]
    assert sorted((one.attempt, one.retry) for one in failed) == [(a, retry) for a in (0, 1) for retry in (0, 1, 2)]
    assert failed[0].case not in {receipt.case for receipt in ledger.records(Receipt)}


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_back_every_request(ledger, as_date):
    times = []

    async def fault(body, tries, request):
        times.append(time.time())
        if len(times) == 1:
            wait = formatdate(times[0] + 2, usegmt=True) if as_date else "1"
            return web.Response(status=429, headers={"Retry-After": wait})
        await asyncio.sleep(0.05 * (len(times) == 2))
        return None

    with Loopback(adder(fault)) as server:
        harvest(ledger, server, cases=4, concurrency=2)
    assert min(times[2:]) >= times[0] + 0.99


def test_a_request_that_times_out_is_tried_twice():
    async def stall(body, tries, request):
        await asyncio.sleep(3600)

    with Loopback(adder(stall)) as server, client(server, timeout=1, tries=8).open("base") as session:
        session.submit([Request('[{"role":"user","content":"Hi"}]', Sampling(), 0)])
        with pytest.raises(SamplerError, match="no reply within"):
            session.collect()
    assert [path for path, _ in server.seen].count("chat/completions") == 2


@pytest.mark.parametrize("content", ["7", None])
def test_a_reply_that_the_servers_own_limit_cut_off_stops_the_run(content):
    with pytest.raises(SamplerError, match="cut off after 3 tokens, short of max_tokens=4"):
        one_reply(chat_reply(content, "length"), Sampling(thinking=True, max_tokens=4))


@pytest.mark.parametrize("content", ["", None])
def test_no_content_is_hidden_reasoning_only_if_tokens_were_counted(content):
    with pytest.raises(SamplerError, match="has no content and counts none"):
        one_reply({"choices": chat_reply(content, "length")["choices"]})


def test_a_pause_of_hours_is_not_waited_for():
    with pytest.raises(SamplerError, match="asks for a pause"):
        one_reply(web.Response(status=429, headers={"Retry-After": "20000"}))


def test_the_server_is_kept_full_and_one_slow_case_holds_up_no_other(ledger):
    others, full = set(), asyncio.Event()

    async def fault(body, tries, request):
        if server.inside == 4:
            full.set()
        await full.wait()
        asked = body["messages"][0]["content"]
        if "Add 0 " not in asked:
            others.add(asked)
        while "Add 0 " in asked and len(others) < 59:
            await asyncio.sleep(0.01)

    with Loopback(adder(fault)) as server:
        targets = harvest(ledger, server, cases=60, timeout=30, tries=1)
    assert (server.most_inside, targets.counts.unfinished) == (4, 0)


def test_attempts_in_flight_when_a_case_passes_are_recorded(ledger, faultless):
    with Loopback(adder()) as server:
        targets = harvest(ledger, server, width=4)
    assert admitted(ledger, targets) == faultless[0]
    assert len(ledger.records(Receipt)) == len(server.seen) - 1 > faultless[1].total()


def test_it_runs_inside_a_running_event_loop(ledger, faultless):
    async def cell(server):
        return harvest(ledger, server)

    with Loopback(adder()) as server:
        assert admitted(ledger, asyncio.run(cell(server))) == faultless[0]


def test_shares_of_time_add_up_to_no_more_than_the_run(ledger):
    async def slow(body, tries, request):
        await asyncio.sleep(0.04)

    started = time.perf_counter()
    with Loopback(adder(slow)) as server:
        counts = harvest(ledger, server, concurrency=12).counts
    assert 40 * counts.requests / 12 <= counts.milliseconds + counts.requests
    assert counts.milliseconds <= 1000 * (time.perf_counter() - started) + counts.requests


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500])
@pytest.mark.parametrize("carrier", ["variable", "login", "query"])
def test_credentials_reach_the_server_and_nothing_else(ledger, monkeypatch, caplog, carrier, status):
    monkeypatch.setenv("TEST_KEY", f"{SECRET}\n")
    caplog.set_level(logging.DEBUG, "counterfoil")
    escaped, basic, received = "sk-Very%2FSecret%2B9", b64encode(f"me:{SECRET}".encode()).decode(), set()

    async def echo(body, tries, request):
        received.add(request.headers.get("Authorization") or request.query["key"])
        if "Add 1 " in body["messages"][0]["content"]:
            return web.Response(status=status, text=f"\x1b[2J{request.raw_path} {dict(request.headers)} {SECRET}")
        return None

    with Loopback(adder(echo)) as server:
        server.url = {
            "variable": server.url,
            "login": server.url.replace("//", f"//me:{escaped}@"),
            "query": f"{server.url}?key={escaped}",
        }[carrier]
        sampler = client(server, api_key_env="TEST_KEY" if carrier == "variable" else None)
        try:
            said = str(scripted_study(ledger, sampler=sampler, attempts=2).harvest().counts)
        except SamplerError as error:
            said = "".join(traceback.format_exception(error))
    assert received == {{"variable": f"Bearer {SECRET}", "login": f"Basic {basic}", "query": SECRET}[carrier]}
    texts = [ledger.text(text) for one in ledger.records(Candidate) for text in (one.failure, one.engine) if text]
    shown = " ".join([said, repr(sampler), caplog.text, *texts])
    assert f"HTTP {status}" in shown
    assert not [leak for leak in ("Secret", basic, "\x1b") if leak in shown]


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8000", "ftp://me:Secret@127.0.0.1", "http://me:Secret/x@127.0.0.1/v1", "http://me:1/Secret@h"]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InvalidInput, match="must look like") as refusal:
        OpenAISampler(url)
    assert "Secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("end", "sent"),
    [
        ("/Secret9/v1", "/Secret9/v1/models"),
        ("/v1?Secret9", "/v1/models?Secret9"),
        ("/v1?Secret9==", "/v1/models?Secret9=="),
    ],
)
def test_a_token_in_the_path_or_a_bare_query_is_sent_and_never_shown(end, sent):
    received = []

    async def echo(path, body, request):
        received.append(request.raw_path)
        return web.Response(status=404, text=f"no route {request.raw_path}")

    with Loopback(echo) as server, pytest.raises(SamplerError, match=r"no route .*\[hidden\]") as refusal:
        OpenAISampler(server.url.removesuffix("/v1") + end, declared=True).prove("base", None)
    assert received == [sent]
    assert "Secret" not in str(refusal.value)


def test_a_key_is_sent_only_when_asked_for_and_a_missing_one_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)

    async def listing(path, body, request):
        assert "Authorization" not in request.headers
        return {"data": [{"id": "base"}]}

    with Loopback(listing) as server:
        client(server).prove("base", None)
        with pytest.raises(InvalidInput, match="api_key_env") as refusal:
            client(server, api_key_env=SECRET).prove("base", None)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        (chat_reply("\n\n7", reasoning="\nhm\n"), ("7", "hm", "stop")),
        (chat_reply("7", reasoning_content="hm"), ("7", "hm", "stop")),
        (chat_reply("<think>\nhm\n</think>\n\n7"), ("7", "hm", "stop")),
        (chat_reply(None, "length", reasoning="so 7"), ("", "so 7", "reasoning")),
        (chat_reply("<think>so 7", "length"), ("", "so 7", "reasoning")),
        (chat_reply(None, "length"), ("", None, "reasoning")),
        (chat_reply("7", "length", reasoning="hm"), ("7", "hm", "length")),
        (chat_reply(""), ("", None, "stop")),
        (chat_reply("\ud83d"), ("\ud83d", None, "stop")),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(answer, wanted):
    assert one_reply(answer, Sampling(thinking=True, max_tokens=3))[0][:3] == wanted


def test_a_chat_request_states_its_regime():
    _, body = one_reply(chat_reply("7"), Sampling(temperature=0.5, top_k=5, max_tokens=9))
    assert body["chat_template_kwargs"] == {"enable_thinking": False}
    assert [body[name] for name in ("n", "seed", "temperature", "top_p", "top_k", "max_tokens")] == [1, 7, 0.5, 1, 5, 9]
    hosted = {"thinking_on": {"reasoning_effort": "high"}, "length_field": "max_completion_tokens"}
    _, body = one_reply(chat_reply("7"), **hosted)
    assert (body["reasoning_effort"], body["max_completion_tokens"]) == ("high", 256)
    assert not body.keys() & {"chat_template_kwargs", "max_tokens", "top_k", "min_p"}


def test_a_hosted_teacher_is_declared_and_its_reasoning_is_not_taught(ledger):
    async def thinks(body, tries, request):
        a = int(body["messages"][0]["content"].split()[1])
        return chat_reply(str(1000 + 2 * a), reasoning="carry the one")

    with Loopback(adder(thinks)) as server:
        sampler = Router(ScriptedSampler(), {"teacher": client(server)})
        design = {"experiment": Experiment(own=False, teacher="teacher"), "sampling": Sampling(thinking=True)}
        study = scripted_study(ledger, sampler=sampler, **design)
        study.run()
    assert {model.name: bool(model.weights) for model in ledger.records(Model)} == {"base": True, "teacher": False}
    assert {body["model"] for _, body in server.seen[1:]} == {"teacher"}
    first = ledger.records(Candidate)[0]
    assert ledger.text(first.reasoning) == "carry the one"
    assert "weights" in json.loads(ledger.text(first.engine))["declared"]
    assert {example.reasoning for example in study._trainer.runs[0]} == {None}


def test_an_arm_that_cannot_be_proved_does_not_cost_the_opening(ledger):
    with Loopback(adder()) as server:
        study = scripted_study(ledger, sampler=client(server))
        with pytest.raises(InvalidInput, match="cannot load an adapter"):
            study.evaluate(study.train(study.harvest()))
        with pytest.raises(SamplerError, match="does not list 'other', only: base, teacher"):
            client(server).prove("other", None)
    assert not ledger.records(Opening)
