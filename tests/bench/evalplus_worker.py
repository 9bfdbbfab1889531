"""Judges the candidates on standard input with evalplus, and prints the seconds and the pass vectors.

evalplus forks for each candidate, which is fastest from a process that holds nothing else.
"""

import json
import sys
import time

from evalplus.eval import untrusted_check


def judge(source, entry_point, tests):
    inputs, expected = ([test[key] for test in tests] for key in ("args", "expected"))
    _, details = untrusted_check("humaneval", source, inputs, entry_point, expected, 0, [0.0] * len(tests))
    return list(map(bool, details))


if __name__ == "__main__":
    jobs = json.load(sys.stdin)
    judge(*jobs[0])
    started = time.perf_counter()
    vectors = [judge(*job) for job in jobs]
    print(json.dumps([time.perf_counter() - started, vectors]))
