"""The row `pddl`: `validate` against VAL's subprocess, in CPU time, with the problem parsed for every plan.

`python -m bench.planning` shows what lies outside the row: each shared domain, and time by plan length.
"""

import resource
import subprocess
from collections import defaultdict
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import process_time

from tabulate import tabulate

from bench.race import OURS, Race
from counterfoil.verifiers.pddl import BLOCKSWORLD, blocksworld, canonicalize, validate
from support.pddl import THREE_BLOCKS, val_executable
from support.shared import DATA, shared_rows

FILES = ("domain", "problem", "plan")
SEED = 4104
VERDICTS = "val_verdicts.jsonl.gz"
_numbers = count()


def _children_time():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _val(rows, folder):
    """Only VAL's own CPU time counts, not writing its files or waiting for it."""
    command, started = [val_executable(), *FILES], _children_time()
    for row in rows:
        for name in FILES:
            Path(folder, name).write_text(row[name])
        said = subprocess.run(command, cwd=folder, capture_output=True, timeout=60).stdout
        assert (b"Plan valid" in said) == row["valid"]
    return _children_time() - started


def _ours(rows, *, each_domain_new=False):
    """A new comment makes the domain one that no earlier round has parsed or compiled."""
    copies = _numbers if each_domain_new else [next(_numbers)] * len(rows)
    calls = [(f"{row['domain']}\n; {n}", row["problem"], row["plan"]) for row, n in zip(rows, copies, strict=False)]
    started = process_time()
    verdicts = [validate(*call) for call in calls]
    seconds = process_time() - started
    assert [verdict.accepted for verdict in verdicts] == [row["valid"] for row in rows]
    return seconds


def _race(name, rows, folder):
    others = {"counterfoil, a new domain for every plan": partial(_ours, rows, each_domain_new=True)}
    return Race("pddl", name, len(rows), "plans", partial(_ours, rows), {"VAL": partial(_val, rows, folder)}, others)


def _replanning(plans, blocks):
    """Each problem is new. Every other plan has lost a step, and fails there or at the goal."""
    random, rows = Random(SEED), blocksworld(plans, seed=SEED, blocks=blocks)
    for row in rows[::2]:
        steps = row["plan"].splitlines(keepends=True)
        del steps[random.randrange(len(steps))]
        row["plan"] = "".join(steps)
    return [row | {"valid": place % 2 == 1} for place, row in enumerate(rows)]


def pddl(scratch):
    yield _race("400 plans for 5 and 6 blocks", _replanning(400, (5, 6)), scratch)
    yield _race("2,000 plans for 15 to 20 blocks", _replanning(2000, range(15, 21)), scratch)


def _shared_domains(folder):
    families = defaultdict(list)
    for row in shared_rows(VERDICTS):
        families[row["family"]].append(row)
    for name, rows in families.items():
        ours, val, new_domain = _race(name, rows, folder).run().values()
        yield name, len(rows), 1000 * val / len(rows), 1000 * ours / len(rows), val / ours, val / new_domain


def long_plan(steps):
    """Time stamps make every line a new one, so none is remembered from before."""
    return "".join(f"{next(_numbers)}: ({('pick-up', 'put-down')[step % 2]} a)\n" for step in range(steps))


def _per_step(function, steps):
    plans, started = [long_plan(steps) for _ in range(30_000 // steps)], process_time()
    for plan in plans:
        function(BLOCKSWORLD, THREE_BLOCKS, plan)
    return 1e6 * (process_time() - started) / len(plans) / steps


def main():
    lines = [(steps, _per_step(validate, steps), _per_step(canonicalize, steps)) for steps in (100, 1000, 10_000)]
    print(tabulate(lines, ("steps", "validate, µs a step", "canonicalize, µs a step"), floatfmt=".2f"), end="\n\n")
    if not (DATA / VERDICTS).exists():
        raise SystemExit(f"The other domains are not timed: {DATA / VERDICTS} is absent.")
    with TemporaryDirectory() as folder:
        lines = sorted(_shared_domains(folder), key=lambda line: line[4])
    print(tabulate(lines, ("domain", "plans", "VAL ms", f"{OURS} ms", "ratio", "each domain new"), floatfmt=".2f"))


if __name__ == "__main__":
    main()
