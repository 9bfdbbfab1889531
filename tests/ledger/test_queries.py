import json

import pytest
from click.testing import CliRunner

from counterfoil.ledger import (
    Adapter,
    Admission,
    Candidate,
    Case,
    InvalidInput,
    Ledger,
    Receipt,
    Report,
    UnknownRecord,
    extras,
)
from counterfoil.ledger.history import History
from counterfoil.pipeline.cli import main
from counterfoil.pipeline.sampler import Reply
from support.scripted import ScriptedSampler, by_chance, fill_with_every_kind, scripted_study


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("queries") / "run"
    with Ledger(path) as ledger:
        fill_with_every_kind(ledger)
        ledger.export_bundle(path.with_name("whole.zip"), protected=False)
        ledger.export_bundle(path.with_name("part.zip"), adapter=ledger.adapters()[-1])
    return path


@pytest.fixture(params=["run", "whole.zip", "part.zip"])
def ledger(folder, request):
    with Ledger(folder.with_name(request.param), readonly=True) as opened:
        yield opened


def test_each_filter_agrees_with_a_scan(ledger):
    receipts, adapter = ledger.records(Receipt), ledger.adapters()[-1]
    case = ledger[receipts[-1].case]

    def model(receipt):
        return ledger[receipt.candidate].model

    wanted = [
        ({"outcome": "rejected"}, lambda one: one.outcome == "rejected"),
        ({"case": case.id[:8]}, lambda one: one.case == case.id),
        ({"stratum": "odd"}, lambda one: ledger[one.case].stratum == "odd"),
        ({"model": "base"}, lambda one: model(one) == adapter.base),
        ({"origin": "verifier-selected"}, lambda one: isinstance(ledger[model(one)], Adapter)),
        (
            {"model": adapter, "stratum": "even", "outcome": "accepted"},
            lambda one: (model(one), ledger[one.case].stratum, one.outcome) == (adapter.id, "even", "accepted"),
        ),
    ]
    for filters, keep in wanted:
        expected = list(filter(keep, receipts))
        assert 0 < len(expected) < len(receipts)
        assert list(ledger.find(**filters)) == expected
        assert [one.id for one in ledger.find(Candidate, **filters)] == [one.candidate for one in expected]
    assert list(ledger.find()) == list(ledger)
    assert list(ledger.find("admission", origin="same-checkpoint")) == [
        one for one in ledger.records(Admission) if one.origin == "same-checkpoint"
    ]
    assert list(ledger.find(Case, stratum="odd")) == [one for one in ledger.records(Case) if one.stratum == "odd"]
    assert [one.role for one in ledger.find(Report, model=adapter)] == ["validation", "sealed"]


def test_the_adapters_and_the_latest_report(ledger):
    assert list(ledger.adapters()) == ledger.records(Adapter)
    assert [ledger.latest_report("validation"), ledger.latest_report()] == ledger.records(Report)[-2:]


def test_a_later_validation_is_not_the_latest_report(tmp_path):
    with Ledger(tmp_path) as ledger:
        study = scripted_study(ledger)
        with pytest.raises(UnknownRecord, match="no sealed report"):
            ledger.latest_report()
        report = study.run()
        study.validate(ledger.adapters()[0])
        assert ledger.latest_report() == report


def test_kind_case_and_model_are_answered_by_the_index(ledger, monkeypatch):
    case, adapter = ledger.records(Receipt)[-1].case, ledger.adapters()[-1]
    read, at = set(), History.at
    monkeypatch.setattr(
        History, "at", lambda self, position, *rest: read.add(at(self, position).kind) or at(self, position)
    )
    assert len(ledger.find(case=case, model=adapter)) > 0
    assert read == {"case", "model", "adapter"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "adaptor"}, "kind must be one of"),
        ({"kind": int}, "kind must be one of"),
        ({"outcome": "wrong"}, "outcome must be one of"),
        ({"origin": "self"}, "origin must be one of"),
        ({"strata": "odd"}, "a filter must be one of"),
        ({"kind": "adapter", "outcome": "accepted"}, "does not apply"),
        ({"outcome": "failed"}, "kind candidate"),
        ({"case": 3}, "a record or an id"),
        ({"stratum": 3}, "must be a string"),
        ({"model": "bsae"}, "names are .'base'"),
    ],
)
def test_a_wrong_query_is_refused_rather_than_answered_with_nothing(folder, arguments, message):
    with Ledger(folder, readonly=True) as ledger, pytest.raises((InvalidInput, UnknownRecord), match=message):
        ledger.find(**arguments)


def test_failed_requests_and_odd_text_reach_a_frame(tmp_path):
    def script(name, taught, a, b, request):
        return {0: Reply("timed out", finish="failed"), 1: "\ud800"}.get(a) or by_chance(name, taught, a, b, request)

    with Ledger(tmp_path) as ledger:
        scripted_study(ledger, sampler=ScriptedSampler(script), attempts=4, retries=0).harvest()
        assert set(ledger.find(Candidate, outcome="failed").to_pandas().failure) == {"timed out"}
        assert "\\ud800" in ledger.find(Candidate).to_polars()["response"]


def test_both_frames_hold_the_same_rows(ledger):
    found = ledger.find(outcome="rejected", stratum="odd")
    assert found.to_polars().to_dicts() == list(found.rows())
    frame = found.to_pandas()
    assert list(frame.id) == [one.id for one in found]
    assert list(frame.response) == [ledger.text(ledger[one.candidate].response) for one in found]
    assert (set(frame.stratum), set(frame.outcome)) == ({"odd"}, {"rejected"})
    assert ledger.find().to_polars().shape == ledger.find().to_pandas().shape
    assert len(found[:0].to_pandas()) == len(found[:0].to_polars()) == 0


def test_a_missing_frame_library_gives_the_install_command(ledger, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    for convert in (ledger.find().to_pandas, ledger.find().to_polars):
        with pytest.raises(extras.MissingExtra, match=r"pip install '.\[notebook\]'"):
            convert()


def test_a_difference_compares_records_and_what_the_targets_say(folder):
    with Ledger(folder, readonly=True) as ledger:
        by_selector = {ledger[one.targets].selector: one for one in ledger.adapters()[:5]}
        own, control = by_selector["self"], by_selector["schema-only"]
        difference = ledger.diff(own, control.id[:8])
        first, second = ({one.id for one in ledger.lineage(side)} for side in (own, control))
        assert {one.id for one in difference.shared} == first & second
        assert {one.id for one in difference.only_first} == first - second
        assert {one.id for one in difference.only_second} == second - first
        counts = ledger[control.targets].counts
        wrong = counts.targets - counts.accepted_targets
        assert wrong > 0
        assert list(map(len, difference.lessons)) == [counts.accepted_targets, wrong, 0, 0]
        assert list(map(len, ledger.diff(*ledger.adapters()[-2:]).lessons))[1:] == [0, 0, 6]


def test_show_does_the_same_in_a_terminal(ledger):
    def show(*arguments, code=0):
        result = CliRunner().invoke(main, ["show", str(ledger.path), *arguments])
        assert result.exit_code == code, result.output
        return result.output.rstrip()

    first, last = (one.id[:8] for one in ledger.adapters()[-2:])
    found = ledger.find(outcome="rejected", model="base")
    assert show() == str(ledger.show())
    assert show(last) == str(ledger.show(last))
    assert show("latest") == str(ledger.show(ledger.latest_report()))
    assert show(first, "--diff", last) == str(ledger.diff(first, last))
    assert show("--outcome", "rejected", "--model", "base", "--limit", "3") == str(found.show(3))
    assert list(map(json.loads, show("--outcome=rejected", "--model=base", "--json").splitlines())) == list(
        found.rows()
    )
    assert "6 verifier-selected" in show(last, "--lineage")
    assert last in show(first, "--impact")
    assert ledger.latest_report().id[:12] in show(last, "--card")
    for wrong in (["--lineage"], [last, "--lineage", "--impact"], [last, "--json"], ["--kind", "x"], ["ffffffff"]):
        assert "Error" in show(*wrong, code=2)
