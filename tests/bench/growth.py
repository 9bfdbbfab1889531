"""Time each command and public call once at its usual size and once at ten times that.

A factor near 10 grows with the job. Commands run in this process, so their times leave out start-up.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from click.testing import CliRunner
from tabulate import tabulate

from bench.planning import long_plan
from bench.race import BUILD, chosen, timed
from counterfoil import stats
from counterfoil.ledger import Admission, Candidate, Ledger, Verifier
from counterfoil.pipeline import Experiment, Study, checkpoints
from counterfoil.pipeline.cli import main as counterfoil
from counterfoil.verifiers import pddl, repair, split_cases, workflow
from support.pddl import THREE_BLOCKS, blocks
from support.scripted import ScriptedSampler, adding, lenient, scripted_study, sums

SEED = 9109


def command(line):
    result = CliRunner().invoke(counterfoil, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def reading(run, adapter, verifier):
    for name in ("sft", "preference", "prov", "in-toto", "html"):
        yield f"export {name}", f"export {run} --format {name} --out {run}.{name}"
    yield "export bundle", f"export {run} --format bundle --protected --out {run}.zip"
    yield "export bundle --adapter", f"export {run} --format bundle --adapter {adapter} --out {run}-one.zip"
    yield "report", f"report {run}"
    yield "show", f"show {run}"
    yield "show latest", f"show {run} latest"
    yield "show ADAPTER", f"show {run} {adapter}"
    yield "show ADAPTER --lineage", f"show {run} {adapter} --lineage"
    yield "show ADAPTER --card", f"show {run} {adapter} --card"
    yield "show VERIFIER --impact", f"show {run} {verifier} --impact"


def study(scale, scratch, clock):
    """100 harvest cases of 8 attempts, 25 validation and 50 sealed cases"""
    run, n = scratch / "run", int(100 * scale)
    cases = {"harvest": sums(0, n), "validation": sums(n, n + n // 4), "sealed": sums(2 * n, 2 * n + n // 2)}
    with Ledger(run) as ledger:
        sources = [{"name": "self", "exhaustive": True}]
        freeze = partial(scripted_study, ledger, negatives=1, sources=sources, **cases)
        frozen = clock("Study.freeze", freeze)
        targets = clock("study.harvest, scripted", frozen.harvest)
        clock("study.harvest, resumed", frozen.harvest)
        clock("study.harvest, sealing adopted attempts", freeze(keep=2, sealed=()).harvest)
        adapter = clock("study.train, scripted", frozen.train, targets)
        other = frozen.train(targets, seed=1)
        clock("study.validate, scripted", frozen.validate, adapter)
        clock("study.evaluate, scripted", frozen.evaluate, adapter)
        verifier = ledger.records(Verifier)[0].id
    for name, line in reading(run, adapter.id, verifier):
        clock(name, command, line)
    clock("show ADAPTER --diff", command, f"show {run} {adapter.id} --diff {other.id}")
    clock("show --outcome", command, f"show {run} --outcome rejected")
    clock("show --json", command, f"show {run} --kind receipt --json")
    clock("check-adapter", command, f"check-adapter {run} {adapter.id}")
    clock("Ledger(bundle)", lambda: Ledger(f"{run}.zip").close())
    clock("audit BUNDLE", command, f"audit {run}.zip")
    clock("restore", command, f"restore {run}.zip {scratch}/restored")
    lora = scratch / "lora"
    lora.mkdir()
    (lora / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 8, "lora_alpha": 8}))
    (lora / "adapter_model.safetensors").write_bytes(bytes(n * 10_000))
    recipe = "--steps 1 --lr 1e-4 --epochs 1 --batch-size 1 --seed 0"
    clock("import-adapter", command, f"import-adapter {run} {lora} --data {run}.sft {recipe}")
    with Ledger(run) as ledger:
        clock("find(stratum=, model=)", partial(ledger.find, stratum="odd", model="base"))
        clock("to_pandas", ledger.find(Candidate).to_pandas)
        clock("to_polars", ledger.find(Candidate).to_polars)
        clock("audit(verifiers=)", partial(ledger.audit, verifiers=[adding()]))
        old = clock("checkpoint", ledger.checkpoint, scratch / "key")
        clock("reverify", ledger.reverify, verifier, adding(lenient, "2"))
        new = ledger.checkpoint(scratch / "key")
        clock("prove_inclusion", ledger.prove_inclusion, adapter, new)
        clock("prove_consistency", ledger.prove_consistency, old, new)
        target = ledger.find(Admission)[0].id
    clock("revoke TARGET", command, f"revoke {run} {target} --reason wrong")
    clock("revoke VERIFIER", command, f"revoke {run} {verifier} --reason wrong")


def studies(scale, scratch, clock):
    """4 studies in one ledger, each of 30 harvest cases, 2 seeds and 20 sealed cases"""
    run = scratch / "run"
    with Ledger(run) as ledger:

        def carry_out(start):
            cases = {"harvest": sums(start, start + 30), "validation": (), "sealed": sums(start + 30, start + 50)}
            scripted_study(ledger, experiment=Experiment(seeds=(0, 1)), negatives=1, **cases).run()

        clock("study.run, all of them", lambda: [carry_out(50 * n) for n in range(max(1, int(4 * scale)))])
        adapter, verifier = ledger.adapters()[-1].id, ledger.records(Verifier)[0].id
    for name, line in reading(run, adapter, verifier):
        clock(name, command, line)
    clock("revoke VERIFIER", command, f"revoke {run} {verifier} --reason wrong")


def imports(scale, scratch, clock):
    """1,000 PDDL samples, 8 to a problem"""
    rows = pddl.blocksworld(int(125 * scale), seed=SEED)
    samples = [
        {**row, "model": "theirs", "response": f"Attempt {n}.\n```\n{row['plan'].split(chr(10), n % 2)[-1]}```"}
        for row in rows
        for n in range(8)
    ]
    line = f"import {scratch}/rows {write_lines(scratch / 'rows.jsonl', samples)} --task pddl"
    clock("import", command, line)
    clock("import, on record already", command, line)
    clock("audit --replay", command, f"audit {scratch}/rows --replay")
    cases = [{**row, "custom_id": [8 * place + n for n in range(8)]} for place, row in enumerate(rows)]
    output = [
        {"custom_id": n, "response": {"body": {"choices": [{"message": {"content": one["response"]}}]}}}
        for n, one in enumerate(samples)
    ]
    files = f"{write_lines(scratch / 'out.jsonl', output)} --cases {write_lines(scratch / 'cases.jsonl', cases)}"
    clock("import, batch output", command, f"import {scratch}/batch {files} --task pddl")


def planning(scale, scratch, clock):
    """200 problems of 6 and 7 blocks, and as many to avoid"""
    n, task = int(200 * scale), pddl.Planning()
    draw = partial(pddl.blocksworld, n, blocks=(6, 7))  # ten times as many of 5 blocks would be nearly all there are
    published = clock("blocksworld", partial(draw, seed=SEED))
    rows = clock("blocksworld(avoid=)", partial(draw, seed=SEED + 1, avoid=published))
    clock("reference_set", pddl.reference_set, write_lines(scratch / "published.jsonl", published))
    for place, row in enumerate(rows):
        (scratch / f"p{place}.pddl").write_text(row["problem"])
        (scratch / f"p{place}-domain.pddl").write_text(row["domain"])
    clock("pddl_folder, a domain file for each", pddl.pddl_folder, scratch)
    harvest, sealed = clock("split_cases", partial(split_cases, task, rows, n // 2, n // 2, avoid=published))
    with Ledger(scratch / "run") as ledger:
        cases = {"harvest": harvest, "sealed": sealed, "excluded": published}
        clock("Study.freeze", partial(Study.freeze, ledger, task, model="base", sampler=ScriptedSampler(), **cases))


def one_problem(scale, scratch, clock):
    """a plan of 1,000 steps; a problem of 20 blocks"""
    plan = long_plan(int(1000 * scale))
    clock("validate", pddl.validate, pddl.BLOCKSWORLD, THREE_BLOCKS, plan)
    clock("canonicalize", pddl.canonicalize, pddl.BLOCKSWORLD, THREE_BLOCKS, plan)
    names = [f"b{n}" for n in range(int(20 * scale))]
    flat = " ".join(f"(ontable {name}) (clear {name})" for name in names)
    for shape, step in (("one tower", 1), ("equal towers of two", 2)):
        goal = " ".join(f"(on {names[n]} {names[n + 1]})" for n in range(0, len(names) - 1, step))
        clock(f"fingerprint, {shape}", pddl.fingerprint, pddl.BLOCKSWORLD, blocks(" ".join(names), flat, goal))


def workflows(scale, scratch, clock):
    """200 cases of difficulty 2"""
    for name in ("ordering", "staffing", "scheduling"):
        rows = clock(name, partial(workflow.GENERATORS[name], int(200 * scale), seed=SEED, difficulty=2))
    clock("chance", workflow.chance, rows)
    clock("split_cases", split_cases, workflow.Workflow(), rows, len(rows))


def repairs(scale, scratch, clock):
    """10 repair tasks"""
    clock("rows", partial(repair.rows, "train", int(10 * scale), seed=SEED))
    tasks = " ".join(str(max(1, int(share * scale))) for share in (6, 2, 2))
    clock("repair build", command, f"repair build {scratch}/run --out {scratch}/views --tasks {tasks} --seed {SEED}")
    clock("repair leakage", command, f"repair leakage {scratch}/run")


def statistics(scale, scratch, clock):
    """10,000 cases or attempts; 8 seeds"""
    n, random = int(10_000 * scale), Random(SEED)
    first, second = ([random.random() < 0.5 for _ in range(n)] for _ in range(2))
    table = clock("paired", stats.paired, first, second)
    clock("paired_by_stratum", stats.paired_by_stratum, first, second, [str(place // 10) for place in range(n)])
    clock("mcnemar", stats.mcnemar, table.gains, table.losses)
    clock("wilson", stats.wilson, n // 3, n)
    clock("pass_at_k", stats.pass_at_k, n, n // 10, n // 10)
    clock("sign_flip", stats.sign_flip, [random.randint(-20, 40) for _ in range(1 + int(7.9 * scale))])


def weights(scale, scratch, clock):
    """a model of 100 MB"""
    (scratch / "config.json").write_text("{}")
    with (scratch / "model.safetensors").open("wb") as stream:
        stream.writelines([Random(SEED).randbytes(10**6)] * int(100 * scale))
    time.sleep(2.1)  # the digest of a file that was just written is not kept
    with patch.dict(os.environ, XDG_CACHE_HOME=str(scratch.absolute())):
        for turn in ("first", "second"):
            clock(f"identifying it, the {turn} time", checkpoints.resolve(str(scratch)).record)


GROUPS = {
    group.__name__: group
    for group in (study, studies, imports, planning, one_problem, workflows, repairs, statistics, weights)
}


def measure(group, scale):
    seconds = {}

    def clock(name, work, *arguments):
        seconds[name], result = timed(work, *arguments)
        return result

    with TemporaryDirectory(prefix="growth-", dir=BUILD) as scratch:
        group(scale, Path(os.path.relpath(scratch)), clock)
    return seconds


def start_up():
    """Whole processes, the interpreter's own start included."""
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "import counterfoil.ledger": [sys.executable, "-c", "import counterfoil.ledger"],
        "counterfoil --help": [Path(sys.executable).with_name("counterfoil"), "--help"],
    }
    for name, line in commands.items():
        yield name, 1000 * median(timed(subprocess.check_output, line)[0] for _ in range(11))


def main():
    names = chosen(__doc__, "group", GROUPS)
    BUILD.mkdir(exist_ok=True)
    print(tabulate(start_up(), ("Start-up", "ms"), floatfmt=".0f"), end="\n\n", flush=True)
    for group in map(GROUPS.get, names):
        # The first run only loads modules and fills caches, which would otherwise hide growth.
        _, usual, large = (measure(group, scale) for scale in (0.1, 1, 10))
        lines = [(name, 1000 * usual[name], 1000 * large[name], large[name] / usual[name]) for name in usual]
        print(tabulate(lines, (group.__doc__, "ms", "ms at 10x", "factor"), floatfmt=",.1f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
