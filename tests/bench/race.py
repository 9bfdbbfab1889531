"""One comparison: the same work done by counterfoil and by its peers, in turns."""

import argparse
import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

BUILD = Path(__file__).parents[2] / "build"
OURS = "counterfoil"
Side = Callable[[], float]
"""Does the work once, checks its result, and returns the seconds that count."""


@dataclass(frozen=True)
class Race:
    row: str
    input: str
    units: int
    unit: str
    ours: Side
    peers: Mapping[str, Side]
    """The ratio is taken against the fastest of these."""
    others: Mapping[str, Side] = field(default_factory=dict)
    """Timed and shown, but not part of the ratio."""
    rounds: int = 3

    def run(self):
        """Each side's median seconds. The order turns every round, so that drift favours none."""
        sides = [(OURS, self.ours), *self.peers.items(), *self.others.items()]
        seconds = {name: [] for name, _ in sides}
        for _ in range(self.rounds):
            for name, side in sides:
                gc.collect()
                seconds[name].append(side())
            sides.append(sides.pop(0))
        return {name: statistics.median(times) for name, times in seconds.items()}

    def ratio(self, seconds):
        return min(seconds[name] for name in self.peers) / seconds[OURS]


def timed(work, *arguments):
    """The seconds that a call took, and its result."""
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def chosen(description, what, known):
    """The names on the command line, or all that are known."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar=what, help=f"any of {', '.join(known)}; by default all")
    names = parser.parse_args().names or list(known)
    if unknown := set(names) - set(known):
        parser.error(f"there is no {what} {min(unknown)!r}")
    return names
