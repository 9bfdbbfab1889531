"""The release gate: the checkpoint that validation chose, the retention panel, and the repair study files."""

import json
import runpy
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from counterfoil.ledger import Adapter, Candidate, InvalidInput, Ledger, Opening, Protocol, Report, RuleViolation
from counterfoil.ledger.views.studies import studies_text
from counterfoil.pipeline import studyfile
from counterfoil.pipeline.cli import main
from counterfoil.pipeline.release import Panel
from counterfoil.pipeline.sampler import Reply
from counterfoil.verifiers import repair
from support import format_checker
from support.forging import in_memory
from support.release import CheckpointingTrainer, release_study, scripted_model
from support.scripted import ScriptedSampler, ScriptedTrainer, adding, sums

EXAMPLES = Path(__file__).parents[2] / "examples/repair"


@pytest.fixture
def ledger(tmp_path):
    return in_memory(tmp_path)


def released(ledger, report):
    return ledger.get(Adapter, ledger.get(Opening, report.opening).arms[1].model)


@pytest.mark.parametrize(("passes", "step"), [((0, 1, 3, 2), 20), ((0, 3, 1, 2), 10), ((4, 2, 2, 1), 20)])
def test_the_most_validation_passes_win_and_then_the_later_checkpoint(ledger, passes, step):
    study = release_study(ledger, sampler=scripted_model(passes))
    report = study.run()
    assert released(ledger, report).steps == step
    assert study.decisions(report)[0].passed
    assert ledger.audit().ok


def test_step_by_step_gives_the_same_ledger_and_no_other_checkpoint_gets_in(ledger, tmp_path):
    study = release_study(ledger)
    final = study.train(study.harvest())
    with pytest.raises(RuleViolation, match="validation chose"):
        study.evaluate(final)
    assert "sealed" not in [opening.role for opening in ledger.records(Opening)]
    assert study.evaluate() == release_study(in_memory(tmp_path / "other")).run()


def test_tuning_shows_every_checkpoint_and_opens_nothing_else(ledger):
    report = release_study(ledger).run(tune=True)
    passes = {tally.arm: tally.first("accepted") for tally in report.tallies}
    assert passes == {"base": 0, "adapter step 10": 1, "adapter step 20": 3, "adapter step 30": 2}
    assert len(ledger.records(Opening)) == 1


@pytest.mark.parametrize(
    ("model", "failed"),
    [
        (scripted_model(panel=([0, 1], [2, 3])), []),
        # Two gains among the even cases do not make up for one loss among the odd ones.
        (scripted_model(panel=([1], [0, 2])), ["retention"]),
        (scripted_model(sealed=5), ["any_of"]),
    ],
)
def test_the_gate_needs_significant_progress_and_no_stratum_of_the_panel_to_lose(ledger, model, failed):
    study = release_study(ledger, sampler=model)
    (decision,) = study.decisions(study.run())
    assert (decision.passed, [check.name for check in decision.checks if not check.passed]) == (not failed, failed)
    with ledger.history() as history:
        assert ("degraded" in studies_text(history, [study.protocol])) == (failed == ["retention"])


def test_a_failed_request_on_the_panel_counts_against_the_release(ledger):
    model = scripted_model()
    answer = model.script

    def script(name, taught, a, b, request):
        return Reply("timeout", finish="failed") if (taught, a) == (0, 307) else answer(name, taught, a, b, request)

    study = release_study(ledger, sampler=ScriptedSampler(script))
    kept = [check.retention for check in study.decisions(study.run())[0].checks if not check.passed]
    assert [(one.stratum, one.gains, one.losses, one.both) for one in kept] == [("odd", 0, 1, 3)]


def test_revoking_the_panels_verifier_taints_the_decision(ledger):
    study = release_study(ledger)
    (decision,) = study.decisions(study.run())
    assert decision in ledger.revoke(adding(version="panel").verifier.id, "its answers were wrong")
    assert [len(study.decisions(report)) for report in ledger.records(Report)] == [0, 0, 1]


def test_a_bundle_of_the_released_adapter_and_the_format_checker_accept_it(ledger, tmp_path_factory):
    adapter = released(ledger, release_study(ledger).run())
    bundle = tmp_path_factory.mktemp("out") / "release.zip"
    ledger.export_bundle(bundle, adapter=adapter)
    with Ledger(bundle) as excerpt:
        assert excerpt.audit().ok
        assert len(excerpt.records(Adapter)) == 3
    with ledger.history() as history:
        tables = [[row for _, row in history.snapshot.scan(table)] for table in ("log", "texts")]
        assert format_checker.check(*tables, list(history.snapshot.index())) == ledger.head


@pytest.mark.parametrize("answered", [10, 20, 30, 50])
def test_an_interrupted_release_resumes_to_the_same_head(ledger, tmp_path, answered):
    model, trainer = scripted_model(), CheckpointingTrainer()
    model.stop_after = answered
    with pytest.raises(KeyboardInterrupt):
        release_study(ledger, sampler=model, trainer=trainer).run()
    model.stop_after = None
    report = release_study(ledger, sampler=model, trainer=trainer).run()
    assert report == release_study(in_memory(tmp_path / "other")).run()
    assert (len(trainer.runs), len(set(model.answered))) == (1, len(model.answered))


def test_a_lost_checkpoint_folder_is_trained_again(ledger):
    study = release_study(ledger)
    study.train(study.harvest())
    shutil.rmtree(ledger.adapter_folder(ledger.records(Adapter)[1]))
    assert released(ledger, study.run()).steps == 20


def test_a_trainer_that_saves_no_checkpoints_records_nothing(ledger):
    with pytest.raises(InvalidInput, match="saves 3 checkpoints, and the trainer wrote 1"):
        release_study(ledger, trainer=ScriptedTrainer()).run()
    assert not ledger.records(Adapter)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"retention": []}, "need each other"),
        ({"experiment": {}}, "need each other"),
        ({"retention": [Panel(adding(), sums(7, 12))]}, "with the retention cases"),
        ({"retention": [Panel(adding(), sums(300, 304), max_tokens=0)]}, "max_tokens"),
        ({"experiment": {"release": {}, "variants": {"fast": {"lr": -1}}}}, "variant 'fast'.*`lr`"),
        ({"experiment": {"release": {}, "variants": {"a": {}}, "oracle": True}}, "one selector's targets"),
    ],
)
def test_a_release_that_cannot_work_is_refused_before_sampling(ledger, settings, says):
    with pytest.raises((InvalidInput, RuleViolation), match=says):
        release_study(ledger, **settings)
    assert not ledger.records(Candidate)


def test_a_trainer_that_works_ahead_gets_each_variants_own_examples(ledger):
    class Ahead(CheckpointingTrainer):
        @contextmanager
        def ahead(self, name, examples, runs, thinking):
            started.append((len(examples), len(runs)))
            yield self

    started, variants = [], {"all": {}, "fast": {"lr": 1}, "half": {"share": 0.5}, "fast half": {"share": 0.5, "lr": 1}}
    release_study(ledger, trainer=Ahead(), experiment={"release": {}, "variants": variants}).run()
    assert started == [(8, 2), (4, 2)]


class Repairer(ScriptedSampler):
    """An adapter answers the sealed tasks with the oracle's five kinds of program in turn. The base says nothing."""

    def __init__(self):
        super().__init__()
        last = [one for one in repair.transitions("test", 6) if one.row["terminal"]]
        self.programs = {one.row["incumbent"]: [*one.candidates.values()][n % 5] for n, one in enumerate(last)}

    def _reply(self, request):
        asked = json.loads(request.prompt)[-1]["content"]
        return Reply(next((new for old, new in self.programs.items() if old in asked and self._adapter), "no"))


def test_the_ablation_file_reports_every_variant_and_seed_and_resumes(tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples")
    text = (folder / "ablations-cpu.toml").read_text()
    start, end = text.index("harvest = "), text.index("[recipe]")
    (folder / "small.toml").write_text(f"{text[:start]}harvest = 4\nvalidation = 1\nsealed = 6\n{text[end:]}")
    backends = {"sampler": Repairer(), "trainer": CheckpointingTrainer()}
    monkeypatch.setattr(studyfile, "backends", lambda _: backends)
    first, again = (CliRunner().invoke(main, ["run", str(folder / "small.toml"), str(tmp_path / "l")]) for _ in "12")
    assert first.exit_code == 0, first.output
    assert first.stdout == again.stdout == CliRunner().invoke(main, ["report", str(tmp_path / "l")]).stdout
    runs = backends["trainer"].runs
    assert [seed for _, _, seed in runs] == [1, 2] * 7
    sizes = [(len(examples), sum(len(one.negatives) for one in examples)) for examples, _, _ in runs[::2]]
    assert sizes == [(14, 0), (14, 14), (14, 56), (14, 56), (7, 28), (4, 16), (2, 8)]
    assert Counter(one.weight for one in runs[4][0]) == {1: 10, 2: 4}
    rates = first.stdout.rpartition("rate (95% Wilson interval)")[2].partition("\n\n")[0].splitlines()[2:]
    cells = [" ".join(line.split()) for line in rates]
    assert cells[0] == "base" + " 0/6 (0% to 39%)" * 3
    assert cells[7] == "full seed 1 2/6 (10% to 70%) 3/6 (19% to 81%) 2/6 (10% to 70%)"
    assert len(cells) == 15
    assert first.stdout.count("FAILED (any_of)") == 14
    with Ledger(tmp_path / "l") as ledger:
        assert ledger.records(Protocol)[-1].origins == ("procedural-oracle",)
        assert ledger.audit().ok


def test_the_full_study_is_valid_on_fewer_tasks_and_has_its_twins_variants(tmp_path):
    path = shutil.copytree(EXAMPLES, tmp_path / "examples") / "full/ablations.toml"
    text = path.read_text()
    assert "harvest = 3500\nvalidation = 750\nsealed = 750\n" in text
    path.write_text(text.replace("= 3500", "= 1").replace("= 750", "= 6"))
    full, twin = studyfile.read_study(path).design, studyfile.read_study(EXAMPLES / "ablations-cpu.toml").design
    assert full.recipe.objective == twin.recipe.objective
    assert (full.experiment.variants, full.experiment.release) == (twin.experiment.variants, twin.experiment.release)


def test_the_shipped_panel_reads_the_last_integer_and_its_code_answers_are_pythons():
    task = runpy.run_path(str(EXAMPLES / "retention.py"))["task"]
    rows = [json.loads(line) for line in (EXAMPLES / "retention.jsonl").read_text().splitlines()]
    assert Counter(row["subject"] for row in rows) == {"code": 8, "mathematics": 8, "quantum": 8}
    assert all(eval(row["question"].split("`")[1]) == row["answer"] for row in rows[:8])
    outcomes = [task.judge(rows[8], response).outcome for response in ("7 + 8 = 15.", "15 or 16", "0.15", "fifteen")]
    assert outcomes == ["accepted", "rejected", "malformed", "malformed"]
