"""The row `repair`: `run_obligations` against evalplus's harness, one worker each, without start-up.

`python -m bench.sandbox` shows what lies outside the row: the same candidates with a line or two added.
"""

import json
import os
import subprocess
import sys

from tabulate import tabulate

from bench.race import OURS, Race, timed
from counterfoil.verifiers.repair import classify, run_obligations, transitions

SEED = 7107
ADDITIONS = {
    "nothing": "",
    "a stateless import": "import math",
    "print and a main guard": "print(1)\nif __name__ == '__main__':\n    print(2)",
    "a class": "class Node:\n    pass",
    "a stateful import": "import random",
}


def _race(name, made, addition=""):
    jobs, meant = [], []
    for row, candidates in made:
        before = [number not in row["failing"] for number in range(1, len(row["tests"]) + 1)]
        for label, source in candidates.items():
            jobs.append((f"{addition}\n{source}", row["entry_point"], row["tests"]))
            meant.append((before, "progress" if label == "certified" else label))

    def checked(seconds, vectors):
        assert all(classify(before, after) == label for (before, label), after in zip(meant, vectors, strict=True))
        return seconds

    def ours():
        run_obligations("def f(): pass", "f", [])
        return checked(*timed(lambda: [run_obligations(*job) for job in jobs]))

    def evalplus():
        command = [sys.executable, "-m", "bench.evalplus_worker"]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        return checked(*json.loads(subprocess.check_output(command, input=json.dumps(jobs).encode(), env=one_thread)))

    return Race("repair", name.format(len(jobs)), len(jobs), "candidates", ours, {"evalplus": evalplus})


def repair(scratch):
    yield _race("{} candidates of the validation split", transitions("validation", 4, seed=SEED))
    yield _race("{} candidates of the train split", transitions("train", 56, seed=SEED))


def main():
    lines, made = [], transitions("test", 4, seed=SEED)
    for name, addition in ADDITIONS.items():
        race = _race(name, made, addition)
        seconds = race.run()
        lines.append((name, *(race.units / took for took in seconds.values()), race.ratio(seconds)))
    print(tabulate(lines, ("added", f"{OURS} /s", "evalplus /s", "ratio"), floatfmt=".2f"))


if __name__ == "__main__":
    main()
