"""Race counterfoil against its peers, and after all rows write the worst ratio of each to build/bench.json."""

import importlib
import json
import tempfile
from pathlib import Path

from tabulate import tabulate

from bench.race import BUILD, OURS, chosen

# Each row's target, and the module whose function of the same name yields its races.
ROWS = {
    "append": (3, "records"),
    "lineage": (2, "records"),
    "audit": (0.25, "records"),
    "pddl": (20, "planning"),
    "repair": (2, "sandbox"),
    "harvest": (3, "sampling"),
    "evaluate": (1.5, "sampling"),
    "train": (2, "training"),
    "seeds": (3, "training"),
}


def run_row(row):
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as scratch:
        for race in getattr(importlib.import_module(f"bench.{ROWS[row][1]}"), row)(Path(scratch)):
            seconds = race.run()
            lines = [(name, took, race.units / took, took / seconds[OURS]) for name, took in seconds.items()]
            headers = (f"{row}: {race.input}", "seconds", f"{race.unit}/s", "our speed-up")
            print(tabulate(lines, headers, floatfmt=(None, ".3f", ",.2f", ".2f")), end="\n\n", flush=True)
            yield race.ratio(seconds)


def main():
    rows = chosen(__doc__, "row", ROWS)
    BUILD.mkdir(exist_ok=True)
    ratios = {}
    for row in rows:
        ratios[row] = round(min(run_row(row)), 3)
    if len(ratios) == len(ROWS):
        (BUILD / "bench.json").write_text(json.dumps(ratios, indent=2) + "\n")
    lines = [(row, ratio, ROWS[row][0], "met" if ratio >= ROWS[row][0] else "missed") for row, ratio in ratios.items()]
    print(tabulate(lines, ("row", "ratio to its first peer", "target", "")))


if __name__ == "__main__":
    main()
