import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from counterfoil.ledger import Adapter, Ledger, Receipt, StoreError
from counterfoil.pipeline.cli import exporting, main
from support.processes import in_child
from support.scripted import scripted_study

ROOT = Path(__file__).parents[2]
TASK = """import os
from counterfoil.verifiers import Task
print("loading")
def verify(case, answer):
    print("judging")
    return os.system("echo checking") == 0
task = Task("noisy", version="1", prompt="{q}", parse=int, verify=verify)
"""


def run(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    return result.exit_code, result.output


def audit(arguments):
    code, output = run(f"audit {arguments} --json")
    result = json.loads(output)
    assert {"ok", "records", "findings", "unchecked", "tainted"} <= set(result)
    assert code == (0 if result["ok"] else 1)
    return result


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with Ledger(tmp_path_factory.mktemp("original")) as ledger:
        study = scripted_study(ledger)
        study.train(study.harvest())
        return ledger.path, ledger.records(Adapter)[0].id


@pytest.fixture(autouse=True)
def adapter(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(original[0], "run")
    Path("noisy.py").write_text(TASK)
    Path("rows").write_text('{"q": "One?", "response": "1"}')
    return original[1]


def sign(key="key"):
    code, note = run(f"checkpoint run --key {key}")
    assert code == 0
    Path("note").write_text(note)
    return note


def test_a_checkpoint_covers_what_came_before_it(adapter):
    note = sign()
    Path("note").write_bytes(b"\xef\xbb\xbf" + note.replace("\n", "  \r\n").encode() + b"\r\n")
    code, output = run(f"revoke run {adapter[:8]} --reason leaked")
    assert (code, adapter[:12] in output) == (0, True)
    result = audit("run --checkpoint note --public-key key.pub")
    assert (result["ok"], result["checkpointed"], result["tainted"]) == (True, result["records"] - 1, [adapter])
    assert run("export run --format bundle --out out --checkpoint note")[0] == 0
    assert Ledger("out").manifest.checkpoint == note


def test_a_shortened_history_and_a_wrong_signer_are_findings(adapter):
    shutil.copytree("run", "older")
    run(f"revoke run {adapter} --reason leaked")
    sign("other")
    sign()
    for arguments in ("older --checkpoint note --public-key key.pub", "run --checkpoint note --public-key other.pub"):
        assert [finding["check"] for finding in audit(arguments)["findings"]] == ["checkpoint"]


@pytest.mark.parametrize(
    "command",
    [
        "audit rnu",
        "audit note",
        "audit run --checkpoint note",
        "audit run --checkpoint note --public-key key",
        "audit run --checkpoint missing --public-key key.pub",
        "audit run --task missing.py:task",
        "checkpoint rnu --key new",
        "checkpoint run --key run/key",
        "revoke rnu abcd --reason why",
        "revoke run ffffffff --reason why",
        "check-adapter run ffffffff",
        "export rnu --format bundle --out new/out --key new",
        "export run --format bundle --out run/data.mdb",
        "export run --format bundle --out key",
        "export run --format bundle --out out --key key --checkpoint note",
        "export run --format bundle --out out --checkpoint key.pub",
        "import new.zip rows --task noisy.py:task",
        "restore missing new",
        "restore note new",
    ],
)
def test_a_wrong_call_exits_2_and_creates_nothing(command):
    sign()
    before = sorted(Path().rglob("*"))
    assert run(command)[0] == 2
    assert sorted(Path().rglob("*")) == before


def test_a_receipt_cannot_be_revoked():
    with Ledger("run") as ledger:
        code, output = run(f"revoke run {ledger.records(Receipt)[0].id} --reason why")
    assert (code, "verifier, contract, case" in output) == (2, True)


def test_an_unknown_id_is_a_key_error_and_a_missing_bundle_is_not_made():
    with Ledger("run") as ledger, pytest.raises(KeyError) as caught:
        ledger["ffffffff"]
    assert str(caught.value) == caught.value.args[0]
    with pytest.raises(StoreError, match="no bundle"):
        Ledger("typo.zip")
    assert not Path("typo.zip").exists()


def test_a_revocation_reaches_the_model_card(adapter):
    card = Path(f"run/adapters/{adapter[:16]}/README.md")
    assert "Verified: **yes**" in card.read_text()
    with Ledger("run") as ledger:
        ledger.revoke(ledger.records(Receipt)[0].verifier, "unsound")
    assert "Verified: **no**" in card.read_text()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('\ntask = Tsk("x")', "NameError at line 2"),
        ('import json\ndef load():\n    return json.loads("")\ntask = load()', "JSONDecodeError at line 3"),
        ("raise SystemExit(0)", "SystemExit at line 1"),
        ("\ntask = (", "line 2"),
    ],
)
def test_a_task_file_that_raises_is_a_wrong_call(source, cause):
    Path("bad.py").write_text(source)
    for command in ("audit run", "import new rows"):
        code, output = run(f"{command} --task bad.py:task")
        assert (code, cause in output) == (2, True)


def test_what_a_task_prints_stays_out_of_the_json():
    for command, field in (("import new rows", "accepted"), ("audit new", "replayed")):
        call = [sys.executable, "-c", "from counterfoil.pipeline.cli import main; main()", *command.split()]
        done = subprocess.run([*call, "--task", "noisy.py:task", "--json"], capture_output=True, text=True, check=True)
        assert json.loads(done.stdout)[field] == 1
        assert done.stderr.split() == ["loading", "judging", "checking"]


def test_replay_needs_the_callers_own_task():
    assert "--task" in audit("run --replay")["findings"][0]["message"]
    Path("mine.py").write_text("from support.scripted import adding\ntask = adding()\n")
    result = audit("run --replay --task mine.py:task")
    assert result["ok"]
    assert result["replayed"] > 8


def test_the_text_lists_every_finding(adapter):
    for number in range(30):
        Path(f"run/adapters/{adapter[:16]}/extra{number}").touch()
    code, output = run("audit run")
    assert (code, output.count("[adapter-files]")) == (1, 30)


def test_one_finding_is_singular_and_a_missing_adapters_folder_is_only_unchecked(adapter):
    Path(f"run/adapters/{adapter[:16]}/extra").touch()
    assert run("audit run")[1].startswith("audit: 1 finding;")
    shutil.rmtree("run/adapters")
    result = audit("run")
    assert (result["ok"], "files of adapters that are kept elsewhere (1)" in result["unchecked"]) == (True, True)


def test_an_adapter_folder_is_checked_against_its_record(adapter):
    shutil.copytree(f"run/adapters/{adapter[:16]}", "mine")
    assert run(f"check-adapter run {adapter[:8]}")[0] == run(f"check-adapter run {adapter[:8]} mine")[0] == 0
    Path("mine/adapter.json").write_text("{}")
    assert run(f"check-adapter run {adapter[:8]} mine") == (1, "'adapter.json' is changed\n")


def test_the_default_bundle_says_that_it_is_no_backup_and_how_to_make_one():
    code, output = run("export run --format bundle --out out")
    assert (code, "cannot be restored" in output, "--protected" in output) == (0, True, True)
    assert run("restore out new")[0] == 2
    assert "cannot" not in run("export run --format bundle --out out --protected")[1]
    assert run("restore out new")[0] == 0
    assert audit("new") == audit("run") == audit("out")


def test_a_signed_ancestry_is_audited_with_the_key_alone(adapter):
    assert run(f"export run --format bundle --out out --adapter {adapter[:8]} --key key")[0] == 0
    result = audit("out --public-key key.pub")
    assert (result["ok"], result["checkpointed"]) == (True, result["records"])
    assert run("show out")[1].startswith(f"{result['records']} records, part of a larger ledger")
    Path("out").write_bytes(Path("out").read_bytes()[:-100])
    assert not audit("out")["ok"]


def test_a_format_takes_only_its_own_options(monkeypatch):
    monkeypatch.setitem(exporting.FORMATS, "bundle", exporting.Format(lambda ledger, out: f"{out}!"))
    assert run("export run --format bundle --out out") == (0, "out!\n")
    assert run("export run --format bundle --out out --protected")[0] == 2


def test_no_command_dies_on_a_damaged_data_file(adapter):
    sound, draw = Path("run/data.mdb").read_bytes(), random.Random(0)
    commands = ["show run", f"check-adapter run {adapter}", "checkpoint run --key key", "audit run"]
    commands += ["export run --format bundle --out out", f"revoke run {adapter} --reason why"]
    commands += ["import run rows --task noisy.py:task", "report run"]
    assert in_child(lambda: [run(command)[0] for command in commands]) == [0] * 8
    shutil.copy(ROOT / "examples/cpu/self-training.toml", "study.toml")
    commands += ["demo run", "run study.toml run", "repair build run --out views", "repair leakage run"]
    for spoiled in (slice(10, 16), slice(16, 40)):  # each page's flags and bounds, then its offsets
        data = bytearray(sound)
        for page in range(2 * 4096, len(data), 4096):
            if b"texts" not in data[page : page + 4096]:  # the list of tables is checked on any open
                data[page + spoiled.start : page + spoiled.stop] = draw.randbytes(spoiled.stop - spoiled.start)
        Path("run/data.mdb").write_bytes(data)
        assert in_child(lambda: [run(command)[0] for command in commands]) == [1] * 12
        assert Path("run/data.mdb").read_bytes() == data
        assert not audit("run")["ok"]
