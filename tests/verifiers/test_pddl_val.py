import pytest

from counterfoil.ledger.errors import InvalidInput
from counterfoil.verifiers.pddl import BLOCKSWORLD, Planning, ValError, ValPlanning
from support.pddl import CONSTRUCTS, THREE_BLOCKS, val_executable, walks
from support.shared import shared_rows

CASE = {"domain": BLOCKSWORLD, "problem": THREE_BLOCKS}
PLAN = "(pick-up a)\n(stack a b)\n"


def summary(verdict):
    step = verdict.evidence.partition(",")[0] if verdict.label == "precondition" else None
    return verdict.outcome, verdict.output, verdict.label, step


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_both_verifiers_agree_on_random_walks(construct):
    row, val, labels = CONSTRUCTS[construct], ValPlanning(val_executable()), set()
    for plan in walks(row, 100):
        verdict = val.judge(row, plan)
        assert summary(Planning().judge(row, plan)) == summary(verdict), plan
        labels.add(verdict.label)
    assert labels == {"", "precondition", "goal"}


def test_both_verifiers_agree_on_real_responses():
    val = ValPlanning(val_executable())
    for row in shared_rows("model_responses.jsonl.gz")[::4]:
        assert summary(val.judge(row, row["response"])) == summary(Planning().judge(row, row["response"]))


def test_val_gets_clean_files():
    case = {name: "\ufeff" + text.replace("\n", "\r\n") + "; end" for name, text in CASE.items()}
    assert ValPlanning(val_executable()).judge(case, PLAN).outcome == "accepted"


def script(folder, body):
    path = folder / "Validate"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("exit 0", "no verdict"),
        ("echo 'Bad plan description!'", "Bad plan description"),
        ("echo 'Plan valid'; exit 3", "exited with 3"),
        ("echo 'Plan valid'; kill -KILL $$", "crashed"),
        ('echo "$0: error" >&2; exit 127', "exited with 127"),
        ("exec sleep 600", "within 1 seconds"),
    ],
)
def test_a_crash_or_silence_is_an_error_without_a_path(tmp_path, body, message):
    task = ValPlanning(script(tmp_path, body), seconds=1 if "sleep" in body else 60)
    with pytest.raises(ValError, match=message) as caught:
        task.judge(CASE, PLAN)
    assert str(tmp_path) not in str(caught.value) + repr(task.verifier)


def test_a_malformed_plan_never_reaches_val(tmp_path):
    assert ValPlanning(script(tmp_path, "exit 9")).judge(CASE, "(stack a)").outcome == "malformed"


def test_the_pin_covers_the_executable_and_its_library(tmp_path):
    path = script(tmp_path, "echo 'Plan valid'")
    (tmp_path / "libVAL.so").write_text("one")
    task = ValPlanning(path)
    assert task.verifier == ValPlanning(path).verifier
    (tmp_path / "libVAL.so").write_text("another")
    assert task.verifier != ValPlanning(path).verifier
    with pytest.raises(ValError, match="changed since it was pinned"):
        task.judge(CASE, PLAN)
    with pytest.raises(InvalidInput, match="not an executable"):
        ValPlanning(tmp_path / "absent")
