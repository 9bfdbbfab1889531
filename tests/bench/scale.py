"""How costs grow with a ledger: `PYTHONPATH=tests python -m bench.scale [SMALL LARGE]`, in attempts.

Each ledger holds one harvest of that many 1.4 KB attempts by a scripted model, and a study of 100 cases with the
same verifier. Every timing but the harvest's starts from a newly opened ledger, and the two ledgers take turns.
"""

import os
import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from tabulate import tabulate

from bench.attempts import BATCH, PER_CASE, Recorder, batches, response
from bench.race import BUILD, timed
from counterfoil.ledger import Ledger, codec
from counterfoil.ledger.canonical import text_bytes
from counterfoil.pipeline import Study
from counterfoil.pipeline.sampler import Reply
from counterfoil.verifiers import Task
from support.scripted import ScriptedSampler, exact, sums

SIZES, ROUNDS = (100_000, 1_000_000), 5
LOOKUPS, APPENDED, SMALL_STUDY = 2000, 3000, 100
_fresh_cases = count(step=APPENDED // PER_CASE)


def last_line(text):
    return int(text[text.rindex("\n") :])


TASK = Task("add", version="1", prompt="Add {a} and {b}.", parse=last_line, verify=exact)


class Wordy(ScriptedSampler):
    """Answers a thousand requests at a time, and rightly once in four."""

    capacity = BATCH

    def __init__(self):
        super().__init__(self.answer, width=PER_CASE)

    @staticmethod
    def answer(name, taught, a, b, request):
        return Reply(response(random.Random(request.seed), a + b + request.seed % 4), completion_tokens=350)

    def collect(self):
        batch, self._queue = self._queue, []
        return [(request, self._reply(request)) for request in batch]


def harvest(folder, start, cases):
    with Ledger(folder) as ledger:
        rows = sums(start, start + cases)
        return Study.freeze(ledger, TASK, model="base", harvest=rows, attempts=PER_CASE, sampler=Wordy()).harvest()


def opening(folder):
    seconds, ledger = timed(Ledger, folder)
    ledger.close()
    return seconds


def lookup(folder):
    with Ledger(folder, readonly=True) as ledger:
        everything = ledger.find()
        ids = [everything[position].id for position in random.sample(range(len(everything)), LOOKUPS)]
    with Ledger(folder, readonly=True) as ledger:
        seconds, found = timed(lambda: [ledger[one].id for one in ids])
    assert found == ids
    return seconds / LOOKUPS


def summary(folder):
    with Ledger(folder, readonly=True) as ledger:
        seconds, page = timed(ledger._repr_html_)
    assert "Harvest" in page
    return seconds


def resume_small(folder):
    return timed(harvest, folder, 0, SMALL_STUDY)[0]


def append(folder):
    start = next(_fresh_cases)
    cases = range(start, start + APPENDED // PER_CASE)
    with closing(Recorder(folder, cases)) as recorder:
        seconds, passed = timed(sum, map(recorder.record, list(batches(cases, start))))
    assert passed == len(cases)
    return seconds / APPENDED


IN_TURNS = {
    "opening": opening,
    "lookup by id": lookup,
    "notebook summary": summary,
    "resuming the small study": resume_small,
    "append, per attempt": append,
}


def audit(folder):
    with Ledger(folder, readonly=True) as ledger:
        seconds, result = timed(ledger.audit)
    assert result.ok
    return seconds


def audited(folder):
    """The seconds of an audit in a process of its own, and the most memory that it held apart from mapped files."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        process, running, peak = psutil.Process(pool.submit(os.getpid).result()), pool.submit(audit, folder), 0
        while not running.done():
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.05)
        return running.result(), peak


def payload(folder):
    """The bytes of every record in canonical form, and of every distinct text before compression."""
    with Ledger(folder, readonly=True) as ledger, ledger.history() as history:
        records = sum(len(entry) - codec.LINK_BYTES for _, entry in history.snapshot.scan("log"))
        return records, sum(len(text_bytes(codec.unpack_text(packed))) for _, packed in history.snapshot.scan("texts"))


def build(folder, attempts):
    """The measures that take one pass over a whole ledger."""
    harvest(folder, 0, SMALL_STUDY)
    first, targets = timed(harvest, folder, SMALL_STUDY, attempts // PER_CASE)
    again, resumed = timed(harvest, folder, SMALL_STUDY, attempts // PER_CASE)
    assert targets == resumed
    assert targets.counts.requests == attempts
    (records, texts), disk = payload(folder), (folder / "data.mdb").stat().st_size
    seconds, memory = audited(folder)
    return {
        "freeze and harvest, per attempt (µs)": first / attempts * 1e6,
        "resuming that harvest, per attempt (µs)": again / attempts * 1e6,
        "audit, per attempt (µs)": seconds / attempts * 1e6,
        "audit's own memory (MB)": memory / 1e6,
        "disk (MB)": disk / 1e6,
        "disk over records and texts": disk / (records + texts),
        "disk over texts alone": disk / texts,
    }


def main(sizes):
    BUILD.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="scale-", dir=BUILD) as scratch:
        folders = [Path(scratch, str(attempts)) for attempts in sizes]
        small, large = map(build, folders, sizes)
        for name, measure in IN_TURNS.items():
            turns = [[measure(folder) for folder in folders] for _ in range(ROUNDS)]
            small[f"{name} (µs)"], large[f"{name} (µs)"] = (
                1e6 * statistics.median(one) for one in zip(*turns, strict=True)
            )
    lines = [(name, small[name], large[name], large[name] / small[name]) for name in small]
    print(tabulate(lines, ("attempts", *(f"{attempts:,}" for attempts in sizes), "growth"), floatfmt=",.2f"))


if __name__ == "__main__":
    main(tuple(map(int, sys.argv[1:])) or SIZES)
