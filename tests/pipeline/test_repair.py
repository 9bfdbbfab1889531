import json
from collections import Counter
from functools import partial

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from counterfoil.ledger import Admission, InvalidInput, Ledger, Receipt, RuleViolation, TargetSet
from counterfoil.pipeline import Study, worked
from counterfoil.pipeline.cli import main
from counterfoil.pipeline.freezing import UnsoundVerifier
from counterfoil.pipeline.proposing import Proposal
from counterfoil.pipeline.repair import (
    LOSS_VIEWS,
    ORACLE_SOURCE,
    build_dataset,
    dataset,
    loss_views,
    record_oracle,
    repair,
    write_views,
)
from counterfoil.pipeline.repair.leakage import Entry, find_leaks
from counterfoil.pipeline.sampler import Reply
from counterfoil.verifiers.repair import NEGATIVE_CLASSES, Repair, rows, transitions
from support.scripted import ScriptedSampler, ScriptedTrainer

SMALL = {"train": 4, "validation": 2, "test": 2}


class Replies(ScriptedSampler):
    def __init__(self, *replies):
        super().__init__()
        self.replies = iter(replies)

    def _reply(self, request):
        return Reply(next(self.replies))


def oracle_study(ledger, sampler=None, **cases):
    settings = {"sources": [ORACLE_SOURCE], "origins": ["procedural-oracle"], "negatives": 1}
    backends = {"sampler": sampler or Replies(), "trainer": ScriptedTrainer()}
    return Study.freeze(ledger, Repair(), model="base", **cases, **settings, **backends)


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def view(folder, name):
    return [json.loads(line) for line in (folder / "views" / f"{name}.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repair")
    arguments = [str(folder / "ledger"), "--out", str(folder / "views"), "--tasks", *map(str, SMALL.values())]
    result = CliRunner().invoke(main, ["repair", "build", *arguments])
    assert (result.exit_code, result.output) == (0, "leakage audit: ok\nwrote 312 rows in 21 files\n")
    return folder


def test_the_build_audits_clean_with_replay(built):
    result = CliRunner().invoke(main, ["audit", str(built / "ledger"), "--replay", "--json"])
    assert (result.exit_code, json.loads(result.output)["replayed"]) == (0, 5 * 24)
    assert CliRunner().invoke(main, ["repair", "leakage", str(built / "ledger")]).exit_code == 0


def test_only_the_training_split_is_admitted_and_it_matches_the_loss_views(built):
    with Ledger(built / "ledger", readonly=True) as ledger:
        admissions = ledger.records(Admission)
        assert len(ledger.records(TargetSet)) == 1
        assert {one.origin for one in admissions} == {"procedural-oracle"}
        admitted = {(name, one.receipt) for one in admissions for name in loss_views(ledger[one.receipt])}
    written = [row for path in (built / "views").iterdir() for row in view(built, path.stem) if row["in_loss"]]
    assert {(row["view"], row.get("rejected_receipt") or row["receipt"]) for row in written} == admitted
    assert Counter(row["view"] for row in written) == dict(zip(LOSS_VIEWS, (14, 4, 56), strict=True))


def test_every_label_is_a_receipts(built):
    pairs = view(built, "preference_balanced_test")
    assert [row["negative_class"] for row in pairs] == [*NEGATIVE_CLASSES] * 5
    with Ledger(built / "ledger", readonly=True) as ledger:
        for row in view(built, "exhaustive_test"):
            receipt = ledger.get(Receipt, row["receipt"])
            vectors = json.loads(ledger.text(receipt.evidence))
            assert row["failures"] == vectors["before" if row["label"] == "incumbent" else "after"].count("0")
            assert row["label"] == "incumbent" or (row["label"], row["program"]) == (
                receipt.label,
                ledger.text(receipt.output),
            )


def test_no_view_holds_an_obligation(built):
    text = "".join(files(built / "views").values())
    assert not any(key in text for key in ('"args"', '"expected"', '"tests"', '"before"'))
    (stop, *_), (path, *_) = view(built, "stop_train"), view(built, "trajectory_train")
    assert f"{path['steps'][-1]['program']}\nFails 0 of" in stop["prompt"][-1]["content"]
    assert [step["label"] for step in path["steps"]] == ["progress", "certified"]


def test_the_views_load_with_datasets(built, tmp_path):
    import datasets

    for path in (built / "views").iterdir():
        loaded = datasets.Dataset.from_json(str(path), cache_dir=str(tmp_path))
        assert loaded.to_list() == view(built, path.stem)


def test_an_interrupted_build_resumes_to_the_same_files(built, tmp_path, monkeypatch):
    judge, calls = Repair.judge, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 42:
            raise KeyboardInterrupt
        return judge(*arguments)

    monkeypatch.setattr(worked, "_BATCH", 4)
    monkeypatch.setattr(Repair, "judge", interrupted)
    with Ledger(tmp_path / "ledger") as ledger:
        with pytest.raises(KeyboardInterrupt):
            build_dataset(ledger, SMALL)
        with pytest.raises(InvalidInput, match="build again to resume"):
            write_views(ledger, dataset.latest_dataset(ledger), tmp_path / "views")
        assert files(tmp_path / "views") == {}
        write_views(ledger, build_dataset(ledger, SMALL), tmp_path / "views")
        size = len(ledger)
        build_dataset(ledger, SMALL)
        # Besides the interrupted call, each of the seven splits that were begun tried the verifier once.
        assert (len(ledger), len(calls)) == (size, 5 * 24 + 1 + 7)
    assert files(tmp_path / "views") == files(built / "views")


def test_a_study_adopts_the_receipts_and_the_test_split_stays_sealed(tmp_path):
    with Ledger(tmp_path) as ledger:
        build_dataset(ledger, dict.fromkeys(SMALL, 1))
        receipts = len(ledger.records(Receipt))
        sealed = rows("test", 1, terminal=True)
        study = oracle_study(ledger, Replies("STOP", sealed[0]["reference"]), harvest=rows("train", 1), sealed=sealed)
        targets = study.harvest()
        assert (len(targets.admissions), len(ledger.records(Receipt))) == (10, receipts)
        report = study.evaluate(study.train(targets))
        assert (report.rehearsed, report.compare().net) == (0, 1)


@pytest.mark.parametrize("kept", ["task", "family", "incumbent"])
def test_the_ledger_refuses_overlap(tmp_path, kept):
    (train, *_), (test, *_) = rows("train", 1), rows("test", 1)
    with Ledger(tmp_path) as ledger, pytest.raises(RuleViolation, match="share a fingerprint"):
        oracle_study(ledger, harvest=[train], sealed=[test | {kept: train[kept].replace("return", "return ")}])


def test_a_receipt_that_contradicts_the_oracle_stops_the_build(tmp_path):
    first = transitions("train", 1)[0]
    wrong = first._replace(candidates={**first.candidates, "aggregate_trap": first.row["incumbent"]})
    with Ledger(tmp_path) as ledger, pytest.raises(UnsoundVerifier, match="meant aggregate_trap"):
        record_oracle(ledger, oracle_study(ledger, harvest=[first.row]).protocol, [wrong])


def test_the_leakage_audit_finds_each_kind_of_leak():
    train, test = (
        Entry(split, one.row, [*one.candidates.values()])
        for split in ("train", "test")
        for one in transitions(split, 1)[:1]
    )

    def found(row=(), extra=()):
        leaky = Entry("test", test.row | dict(row), [*test.candidates, *extra])
        return sorted(finding.check for finding in find_leaks([train, leaky]))

    assert found() == []
    assert found({"task": train.row["task"]}) == ["task"]
    assert found({"family": train.row["family"]}) == ["family"]
    assert found(extra=train.candidates[3:4]) == ["artifact", "normalized-ast"]
    assert found(extra=[train.candidates[3].replace("def ", "def renamed_")]) == ["normalized-ast"]
    assert found(extra=[f"def f(*xs): return xs[0] == {test.row['tests'][0]['args'][0]!r}"]) == ["special-case"]


@pytest.fixture
def served(tmp_path):
    """Runs the loop on a two-step task, for a model that gives these replies."""
    path, sampler = transitions("validation", 1), Replies()
    with Ledger(tmp_path) as ledger:
        train = transitions("train", 1)
        study = oracle_study(ledger, sampler, harvest=[one.row for one in train])
        record_oracle(ledger, study.protocol, train)
        with study.serve(study.train(study.harvest())) as server:
            yield ledger, sampler, path, partial(repair, ledger, server.propose, path[0].row)


def test_only_the_verifier_commits_rolls_back_certifies_and_stops(served):
    ledger, sampler, (first, last), run = served
    replies = ["STOP", first.candidates["aggregate_trap"], first.candidates["progress"], first.row["incumbent"]]
    sampler.replies = iter([*replies, last.candidates["certified"], "never asked for"])
    result = run()
    labels = ["malformed", "aggregate_trap", "progress", "protected_regression", "certified"]
    assert [step.label or step.outcome for step in result.steps] == labels
    assert (result.program, result.certificate) == (last.candidates["certified"], result.steps[-1])
    asked = [json.loads(prompt)[-1]["content"] for _, _, prompt, _ in sampler.answered]
    assert asked[2] == f"{asked[0]}\nRolled back: malformed, aggregate_trap"
    assert asked[3] == Repair().pose(last.row).prompt
    assert (run(), len(sampler.answered)) == (result, 5)
    assert ledger.audit(verifiers=[Repair()]).ok


def test_a_spent_budget_keeps_the_last_commit_uncertified(served):
    _, sampler, (first, _), run = served
    sampler.replies = iter([first.candidates["progress"], "STOP", "STOP"])
    assert run(budget=3)[:2] == (first.candidates["progress"], None)


def test_a_proposer_cannot_bring_its_own_verdict(served):
    ledger, _, (first, _), _ = served
    other = next(one for one in ledger.records(Receipt) if one.label == "certified")
    with pytest.raises(InvalidInput, match="verdict on this step"):
        repair(ledger, lambda _: Proposal("x", other, "accepted"), first.row)
    with pytest.raises(LookupError):
        repair(ledger, lambda _: Proposal("x", replace(other, retry=1), "accepted"), first.row)
    assert repair(ledger, lambda _: Proposal("x", None, "accepted"), first.row, budget=1)[:2] == (
        first.row["incumbent"],
        None,
    )
