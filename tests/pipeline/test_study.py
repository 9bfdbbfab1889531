"""The main job with a scripted model: what is sampled, what is kept, and what resumes."""

import json
import os
import shutil

import numpy
import pytest

from counterfoil.ledger import (
    Adapter,
    Admission,
    Candidate,
    Case,
    InvalidInput,
    Ledger,
    Receipt,
    RuleViolation,
    Sampling,
)
from counterfoil.pipeline import NoTargets, UnsoundVerifier
from counterfoil.pipeline.sampler import Reply
from counterfoil.verifiers import Task, split_cases
from support.scripted import ScriptedSampler, ScriptedTrainer, adding, exact, scripted_study, sums, swapped


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "ledger") as opened:
        yield opened


def answering(parse, verify):
    return Task("add", version="1", prompt="Add {a} and {b}.", parse=parse, verify=verify)


def main_job(ledger, **settings):
    study = scripted_study(ledger, **settings)
    adapter = study.train(study.harvest(), lr=5e-4)
    study.validate(adapter)
    return study.evaluate(adapter)


def test_a_case_stops_at_its_first_pass_and_keeps_its_rejections(ledger):
    targets = scripted_study(ledger).harvest()
    outcomes = {}
    for receipt in ledger.records(Receipt):
        outcomes.setdefault(receipt.case, []).append(receipt.outcome)
    assert len(outcomes) == 8
    for seen in outcomes.values():
        assert "accepted" not in seen[:-1]
        assert seen[-1] == "accepted" or len(seen) == 8
    assert targets.counts.targets == sum(seen[-1] == "accepted" for seen in outcomes.values()) > 0
    assert targets.counts.late == sum(seen[-1] == "accepted" and len(seen) > 1 for seen in outcomes.values()) > 0


def test_attempts_in_flight_are_recorded_and_change_no_target(tmp_path):
    def harvest(width):
        with Ledger(tmp_path / str(width)) as ledger:
            sampler = ScriptedSampler(width=width)
            scripted_study(ledger, sampler=sampler).harvest()
            assert len(ledger.records(Receipt)) == len(ledger.records(Candidate)) == len(sampler.answered)
            return len(sampler.answered), {(one.case, one.output) for one in ledger.records(Admission)}

    (narrow, targets), (wide, same_targets) = harvest(1), harvest(4)
    assert wide > narrow
    assert targets == same_targets


def test_a_second_run_loads_no_model_and_gives_the_same_report(ledger):
    report, head = main_job(ledger), ledger.head
    sampler, trainer = ScriptedSampler(), ScriptedTrainer()
    assert main_job(ledger, sampler=sampler, trainer=trainer) == report
    assert (sampler.loads, trainer.runs, ledger.head) == (0, [], head)
    assert report.compare().gains > report.compare().losses == 0


def test_the_trainer_reads_the_frozen_prompt_and_the_accepted_response(ledger):
    trainer = ScriptedTrainer()
    script = ScriptedSampler(lambda name, taught, a, b, request: Reply(f" {a + b}\n", "so", served="a" * 64))
    study = scripted_study(ledger, sampler=script, trainer=trainer, harvest=sums(0, 1))
    study.train(study.harvest())
    (example,) = trainer.runs[0]
    assert json.loads(example.prompt) == [{"role": "user", "content": "Add 0 and 1000."}]
    assert example[1:4] == (" 1000\n", None, "a" * 64)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (" 1000", None, None)),
        ({"serving": {"thinking": True}}, (" 1000", "so", "a" * 64)),
        ({"target": "output"}, ("1000", None, None)),
    ],
)
def test_reasoning_is_taught_only_to_a_recipient_that_thinks(ledger, settings, expected):
    trainer = ScriptedTrainer()
    sampler = ScriptedSampler(lambda name, taught, a, b, request: Reply(f" {a + b}", "so", served="a" * 64))
    study = scripted_study(ledger, sampler=sampler, trainer=trainer, sampling={"thinking": True}, **settings)
    study.train(study.harvest())
    assert trainer.runs[0][0][1:4] == expected


def test_a_partial_serving_regime_stays_greedy(ledger):
    study = scripted_study(ledger, sampling={"max_tokens": 40}, serving={"top_k": 5})
    assert study.protocol.serving == Sampling(temperature=0, top_k=5, max_tokens=40)


def test_an_empty_harvest_says_why_and_keeps_its_attempts(ledger):
    study = scripted_study(ledger, sampler=ScriptedSampler(lambda *_: "no idea"), attempts=2)
    with pytest.raises(NoTargets, match=r"16 malformed.*no idea"):
        study.harvest()
    assert len(ledger.records(Candidate)) == 16
    assert ledger.audit(verifiers=[adding()]).ok


def test_a_broken_verifier_stops_the_run_and_its_successor_adopts_the_samples(ledger):
    sampler = ScriptedSampler()
    with pytest.raises(UnsoundVerifier, match="KeyError"):
        scripted_study(ledger, answering(str, lambda case, answer: case["x"]), sampler=sampler).harvest()
    assert len(sampler.answered) < 32
    assert scripted_study(ledger).harvest().counts.adopted == len(sampler.answered)


def test_an_output_that_is_no_answer_by_itself_is_never_a_target(ledger):
    task = answering(lambda text: int(text.split("Sum:")[-1] if "Sum:" in text else ""), exact)
    sampler = ScriptedSampler(lambda name, taught, a, b, request: f"Sum: {a + b}")
    with pytest.raises(InvalidInput, match='target="response"'):
        scripted_study(ledger, task, sampler=sampler, target="output").harvest()
    assert not ledger.records(Admission)


def test_numpy_values_read_as_plain_ones(ledger):
    rows = [{"a": numpy.str_("1"), "b": [numpy.float64(2), numpy.int64(3)]}]
    scripted_study(ledger, answering(int, exact), harvest=rows)
    assert "Add 1 and [2.0, 3]." in ledger.text(ledger.records(Case)[0].prompt)


def test_a_finished_study_is_read_back_without_its_adapter_files(ledger):
    report = main_job(ledger)
    shutil.rmtree(ledger.path / "adapters")
    assert main_job(ledger, trainer=None) == report


def test_a_proposal_that_met_an_outage_can_be_asked_again(ledger):
    sampler = ScriptedSampler()
    study = scripted_study(ledger, sampler=sampler)
    with study.serve() as server:
        sampler.script = lambda *_: Reply("503", finish="failed")
        assert "503" in server.propose(sums(300, 301)[0]).reason
        sampler.script = lambda *_: "1600"
        assert server.propose(sums(300, 301)[0]).output == "1600"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "missing"}, "no model is named"),
        ({"atempts": 3}, "unknown field `atempts`"),
        ({"attempts": 0}, "`attempts`"),
        ({"sampling": {"temperature": float("nan")}}, "`sampling.temperature`"),
        ({"harvest": [{"a": 1}]}, "harvest case 0"),
        ({"harvest": [{"a": 1, "b": 2, "sum": {3: 4}}]}, "keys must be strings"),
        ({"task": Task("t", version="1", prompt="{a}", parse=int, verify=exact, stratum=lambda _: "\ud800")}, "case 0"),
        ({"validation": None}, "not NoneType"),
        ({"experiment": {"own": False}}, "needs a `teacher`"),
        ({"experiment": {"teacher": "base"}}, "the recipient itself"),
        ({"task": answering(int, exact), "experiment": {"oracle": True}}, "answers none"),
        ({"harvest": ["text"]}, "a case is a dict"),
        ({"harvest": [], "validation": [], "sealed": []}, "all three are empty"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_written(ledger, settings, message):
    with pytest.raises(InvalidInput, match=message):
        scripted_study(ledger, **settings)
    assert len(ledger) == 0


def test_a_slice_of_a_dataset_is_the_same_study_as_its_rows(ledger):
    columns = {key: [row[key] for row in sums(0, 8)] for key in ("sum", "a", "b")}
    assert scripted_study(ledger, harvest=columns).protocol == scripted_study(ledger).protocol


def test_split_cases_drops_copies_so_that_its_parts_freeze(ledger):
    rows = sums(0, 10) + swapped(sums(0, 10))
    harvest, sealed = split_cases(adding(), rows, 6, 3, avoid=swapped(sums(0, 1)))
    assert sorted(row["a"] for row in harvest + sealed) == list(range(1, 10))
    scripted_study(ledger, harvest=harvest, sealed=sealed)
    with pytest.raises(InvalidInput, match="only 10 of the 20 are distinct"):
        split_cases(adding(), rows, 6, 5)


def test_a_verifier_must_pass_its_controls_before_any_sample(ledger):
    with pytest.raises(UnsoundVerifier, match="known-good"):
        scripted_study(ledger, adding(lambda case, answer: False))
    assert len(ledger) == 0


def test_resuming_refuses_a_verifier_whose_verdicts_have_drifted(ledger, monkeypatch):
    task = adding(lambda case, answer: answer == case["sum"] or "DRIFT" in os.environ)
    scripted_study(ledger, task).harvest()
    monkeypatch.setenv("DRIFT", "1")
    with pytest.raises(UnsoundVerifier, match="does not replay"):
        scripted_study(ledger, task)


def test_a_changed_adapter_is_never_served_and_costs_no_opening(ledger):
    study = scripted_study(ledger)
    adapter = study.train(study.harvest())
    (ledger.adapter_folder(adapter) / "adapter.json").write_text('{"taught": 99}')
    size = len(ledger)
    with pytest.raises(InvalidInput, match=r"'adapter\.json' is changed"):
        study.evaluate(adapter)
    assert len(ledger) == size


def test_a_training_that_fails_leaves_no_adapter(ledger):
    def broken(*_, **__):
        raise InvalidInput("a target is too long")

    study = scripted_study(ledger, trainer=broken)
    with pytest.raises(InvalidInput, match="too long"):
        study.train(study.harvest())
    assert not ledger.records(Adapter)
    assert not list((ledger.path / "adapters").iterdir())


def test_serving_gives_an_output_only_with_an_accepting_receipt(ledger):
    sampler = ScriptedSampler()
    study = scripted_study(ledger, sampler=sampler)
    adapter = study.train(study.harvest())
    loads, rows = sampler.loads, sums(300, 320)
    with study.serve(adapter) as server:
        proposals = [server.propose(row) for row in rows]
        with pytest.raises(RuleViolation, match="sealed-opens-once"):
            server.propose(swapped(sums(200, 201))[0])
        assert sampler.loads == loads + 1
    assert {bool(proposal) for proposal in proposals} == {True, False}
    for row, proposal in zip(rows, proposals, strict=True):
        assert proposal.receipt in ledger
        if proposal:
            assert (proposal.output, proposal.receipt.outcome) == (str(row["sum"]), "accepted")
        else:
            assert proposal.output is None
            assert proposal.reason.startswith(("rejected: ", "malformed: "))
    ledger.revoke(adapter, "withdrawn")
    with study.serve(adapter) as server, pytest.raises(RuleViolation, match="withdrawn"):
        server.propose(rows[0])


@pytest.mark.parametrize(("keep", "waves"), [(1, [1]), (3, [3, 2, 2, 1]), (20, [8])])
def test_attempts_that_are_sure_to_be_needed_are_sent_together(ledger, keep, waves):
    sampler, sent = ScriptedSampler(lambda name, taught, a, b, request: str(a + b)), []
    submit = sampler.submit
    sampler.submit = lambda requests: sent.append(len(requests)) or submit(requests)
    scripted_study(ledger, harvest=sums(0, 1), attempts=8, keep=keep, sampler=sampler).harvest()
    assert sent == waves


def test_lost_files_that_are_trained_again_are_the_same_adapter_whatever_the_log(ledger):
    logs, scripted = iter("ab"), ScriptedTrainer()
    study = scripted_study(ledger, trainer=lambda *a, **k: scripted(*a, **k)._replace(log={"run": next(logs)}))
    targets = study.harvest()
    adapter, head = study.train(targets), ledger.head
    shutil.rmtree(ledger.adapter_folder(adapter))
    assert (study.train(targets), ledger.head, ledger.check_adapter(adapter)) == (adapter, head, [])


def test_lost_files_that_come_out_like_an_older_adapters_still_take_the_latest_ones_place(ledger):
    machines, scripted = iter("aba"), ScriptedTrainer()

    def trainer(*given, folder, **settings):
        trained = scripted(*given, folder=folder, **settings)
        (folder / "rounding").write_text(next(machines))
        return trained

    study = scripted_study(ledger, trainer=trainer)
    for _ in range(2):
        shutil.rmtree(ledger.adapter_folder(study.train(study.harvest())))
    study.run()
    first, second, third = ledger.adapters()
    assert (third.files, json.loads(ledger.text(third.log))["replaces"]) == (first.files, second.id)
    assert ledger.check_adapter(third) == []
    assert ledger.audit().ok


def test_a_harvest_adopts_what_another_handle_sampled_between_its_waves(ledger, monkeypatch):
    verify, others = ledger.verify, []

    def verify_then_let_another_finish(*arguments):
        receipts = verify(*arguments)
        if not others:
            with Ledger(ledger.path) as other:
                others.append(scripted_study(other).harvest())
        return receipts

    sampler = ScriptedSampler()
    sampler.capacity = 4
    study = scripted_study(ledger, sampler=sampler)
    monkeypatch.setattr(ledger, "verify", verify_then_let_another_finish)
    assert [study.harvest()] == others
    assert len(sampler.answered) == 4
