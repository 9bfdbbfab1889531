import gzip
import json

import pytest
from click.testing import CliRunner

from counterfoil.ledger import Candidate, Ledger, TargetSet
from counterfoil.pipeline.cli import main
from counterfoil.verifiers import pddl
from support.shared import shared_rows

FIRST, SECOND = pddl.blocksworld(2, seed=0)


def sample(case, response, **more):
    return {"domain": case["domain"], "problem": case["problem"], "response": response, **more}


ROWS = [
    sample(FIRST, "()", id=1),
    sample(SECOND, "I give up \ud800", model="other"),
    sample(FIRST, f"<think>\nHmm.\n</think>\n```\n{FIRST['plan']}\n```", id=2),
    sample(FIRST, FIRST["plan"]),
    sample(SECOND, f"<think>{SECOND['plan']}"),
]
COUNTS = {"accepted": 2, "rejected": 1, "malformed": 2, "errors": 0}
TEXT = "".join(json.dumps(row) + "\n" for row in ROWS)


def imported(tmp_path, data, name="samples.jsonl"):
    (tmp_path / name).write_bytes(data)
    return CliRunner().invoke(
        main, ["import", str(tmp_path / "ledger"), str(tmp_path / name), "--task", "pddl", "--json"]
    )


def test_slots_follow_file_order_and_origins_are_declared(tmp_path):
    assert json.loads(imported(tmp_path, TEXT.encode()).stdout) == COUNTS
    with Ledger(tmp_path / "ledger") as ledger:
        assert [candidate.attempt for candidate in ledger.records(Candidate)] == [0, 0, 1, 2, 0]
        lineage = ledger.lineage(ledger.records(TargetSet)[-1])
        assert [candidate.attempt for candidate in lineage.of(Candidate)] == [1]
        assert lineage.claims[:3] == ("no", "declared", {"teacher": 1})
    assert CliRunner().invoke(main, ["audit", str(tmp_path / "ledger"), "--replay"]).exit_code == 0


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (TEXT.encode(), "again.jsonl"),
        (("\n" + TEXT + "  \n").replace("\n", "\r\n").encode("utf-8-sig"), "windows.jsonl"),
        (gzip.compress(TEXT.strip().encode()), "packed.jsonl.gz"),
    ],
    ids=["same", "windows", "gzip"],
)
def test_importing_again_adds_nothing_however_the_file_was_saved(tmp_path, data, name):
    imported(tmp_path, TEXT.encode())
    with Ledger(tmp_path / "ledger") as ledger:
        head = ledger.head
        assert json.loads(imported(tmp_path, data, name).stdout) == COUNTS
        assert ledger.head == head


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "not one JSON object"),
        ("[1]", "holds a list"),
        (json.dumps(sample(FIRST, None)), "`response`"),
        (json.dumps({"response": "()"}), "domain"),
        (json.dumps(sample(FIRST, "()", stratum="\ud800")), "cannot be recorded"),
        (json.dumps(sample(FIRST | {"problem": "(define (problem"}, "()")), "line 1"),
    ],
    ids=["syntax", "list", "response", "domain", "stratum", "pddl"],
)
def test_a_bad_row_is_named_and_nothing_is_imported(tmp_path, line, cause):
    result = imported(tmp_path, f"{TEXT}\n{line}\n".encode())
    assert result.exit_code == 2
    assert "samples.jsonl, line 7" in result.stderr
    assert cause in result.stderr
    assert not (tmp_path / "ledger").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--recipient", "oracle"], "must be a base model"),
        (["--recipient", "."], "has no config.json"),
        ([], "limit of 2 attempts"),
    ],
)
def test_a_refused_import_leaves_no_ledger_behind(tmp_path, monkeypatch, options, cause):
    monkeypatch.setattr("counterfoil.pipeline.importing.MAX_ATTEMPTS", 2)
    (tmp_path / "samples.jsonl").write_text(TEXT)
    arguments = [str(tmp_path / "new" / "ledger"), str(tmp_path / "samples.jsonl"), "--task", "pddl", *options]
    result = CliRunner().invoke(main, ["import", *arguments])
    assert (result.exit_code, cause in result.output) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["samples.jsonl"]


def test_a_text_past_the_limit_is_refused_by_its_line_before_there_is_a_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr("counterfoil.ledger.codec.MAX_TEXT_BYTES", 30_000)
    lines = [json.dumps(sample(FIRST, response)) for response in (FIRST["plan"], "漢" * 10_001)]
    result = imported(tmp_path, "\n".join(lines).encode())
    assert (result.exit_code, "line 2: a text takes 30,003 bytes" in result.stderr) == (2, True)
    assert not (tmp_path / "ledger").exists()


def test_rows_that_spell_one_case_differently_add_nothing_in_another_order(tmp_path):
    lines = [json.dumps(sample(FIRST | {"problem": FIRST["problem"] + end}, FIRST["plan"])) for end in ("", "\r\n")]
    imported(tmp_path, "\n".join(lines).encode())
    with Ledger(tmp_path / "ledger") as ledger:
        head = ledger.head
        assert imported(tmp_path, "\n".join(lines[::-1]).encode()).exit_code == 0
        assert ledger.head == head


def test_real_responses_import_with_the_canonicalizers_verdicts(tmp_path):
    rows = shared_rows("model_responses.jsonl.gz")
    plans = [(row, pddl.canonicalize(row["domain"], row["problem"], row["response"])) for row in rows]
    accepted = sum(
        plan is not None and pddl.validate(row["domain"], row["problem"], plan).accepted for row, plan in plans
    )
    counts = json.loads(imported(tmp_path, "\n".join(map(json.dumps, rows)).encode()).stdout)
    assert (counts["accepted"], counts["errors"], sum(counts.values())) == (accepted, 0, len(rows))
