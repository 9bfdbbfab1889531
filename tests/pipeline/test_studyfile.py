import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from counterfoil.ledger import Ledger, Opening
from counterfoil.pipeline import PAPER, studyfile
from counterfoil.pipeline.cli import main
from support.scripted import ScriptedSampler, ScriptedTrainer, sums

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*/*.toml"))
STUDY = """model = "base"
task = "add.py:task"

[cases]
path = "cases.jsonl"
harvest = 5
validation = 4
sealed = 40
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "add.py").write_text("from support.scripted import adding\ntask = adding()\n")
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, sums(0, 200))))
    (tmp_path / "others.jsonl").write_text("\n".join(map(json.dumps, sums(500, 520))))
    monkeypatch.setattr(studyfile, "backends", lambda _: {"sampler": ScriptedSampler(), "trainer": ScriptedTrainer()})

    def invoke(text, *options, encoding="utf-8"):
        (tmp_path / "study.toml").write_bytes(text.encode(encoding))
        return CliRunner().invoke(main, ["run", str(tmp_path / "study.toml"), str(tmp_path / "ledger"), *options])

    return invoke


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_is_a_valid_study(path):
    assert studyfile.read_study(path).rounds


def test_report_prints_what_run_printed_and_a_windows_copy_is_the_same_study(run, tmp_path):
    first = run(STUDY)
    assert "40 sealed cases" in first.stdout
    assert run(STUDY.replace("\n", "\r\n"), encoding="utf-8-sig").stdout == first.stdout
    assert CliRunner().invoke(main, ["report", str(tmp_path / "ledger")]).stdout == first.stdout


def test_tuning_leaves_the_sealed_cases_closed(run, tmp_path):
    for lr in (1e-4, 5e-4):
        assert "4 validation cases" in run(f"recipe.lr = {lr}\n{STUDY}[loop]\n", "--tune").stdout
    with Ledger(tmp_path / "ledger") as ledger:
        assert [opening.role for opening in ledger.records(Opening)] == ["validation"] * 2
    assert run(STUDY).exit_code == 0


def test_a_later_study_adopts_the_harvest_and_needs_fresh_sealed_cases(run):
    run(STUDY)
    refused = run(f"attempts = 9\n{STUDY}")
    assert (refused.exit_code, "sealed-opens-once" in refused.stderr) == (1, True)
    assert run(f"attempts = 9\n{STUDY}skip = 40\n").exit_code == 0


def test_a_loop_ends_with_a_transfer(run):
    result = run(f'{STUDY}rounds = 2\n[loop]\nk = 2\n[transfer]\npath = "others.jsonl"\nsealed = 20\n')
    assert "round 2," in result.stdout
    assert "20 sealed cases" in result.stdout


def test_a_teacher_beside_the_file_runs_where_its_table_says_and_the_oracle_is_no_folder(run, tmp_path):
    for name in ("big", "oracle"):
        (tmp_path / name).mkdir()
    routed = '[sampler.models.big]\nkind = "vllm"\n[experiment]\nteacher = "big"\n'
    text = f'origins = ["procedural-oracle"]\n{STUDY}{routed}[[sources]]\nname = "solver"\nmodel = "oracle"\n'
    assert run(text, "--check").exit_code == 0
    plan = studyfile.read_study(tmp_path / "study.toml")
    assert list(plan.setup.sampler.models) == [plan.design.experiment.teacher] == [str(tmp_path / "big")]
    assert plan.design.sources[0].model == "oracle"


def test_a_preset_is_changed_key_by_key(tmp_path):
    text = 'model = "m"\ntask = "pddl"\npreset = "paper"\nsampling.max_tokens = 99\n'
    (tmp_path / "study.toml").write_text(f'{text}cases = {{generator = "blocksworld", harvest = 32, sealed = 8}}')
    design = studyfile.read_study(tmp_path / "study.toml").design
    assert (design.sampling.max_tokens, design.sampling.thinking) == (99, True)
    assert design.harvest_gate == PAPER.harvest_gate


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"atempts = 3\n{STUDY}", "`atempts`"),
        (f'attempts = "3"\n{STUDY}', "`attempts`"),
        (f"recipe.lr = -1\n{STUDY}", "`recipe.lr`"),
        (f'preset = "papr"\n{STUDY}', "'papr'"),
        (f"{STUDY}seeled = 1", "`seeled`"),
        (f"{STUDY}rounds = 2", "[loop]"),
        (f"{STUDY}rounds = 9\n[loop]", "only 200"),
        (f"{STUDY}[sampler]\ndtyp = 1", "`dtyp`"),
        (f"{STUDY}[experiment]\nseeds = [1, 2]\nseeds_p_below = 0.05", "could never pass"),
        (f'{STUDY}[[gates]]\nname = "g"\nany_of = [{{treatment = "adaptor"}}]', "'adaptor'"),
        (f'{STUDY}[transfer]\ngenerator = "demo"\nsealed = 5', "[transfer]"),
        (STUDY.replace('model = "base"', ""), "`model`"),
        (STUDY.replace("cases.jsonl", "gone.jsonl"), "gone.jsonl"),
        (STUDY.replace("add.py:task", "sorting"), "'sorting'"),
        (f"{STUDY}sealed 3", "line 9"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_wrong_key_or_value_is_named_before_anything_is_made(run, tmp_path, text, named):
    result = run(text)
    assert result.exit_code == 2
    assert named in result.stderr
    assert not (tmp_path / "ledger").exists()
