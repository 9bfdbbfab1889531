import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.ledger import InvalidInput
from counterfoil.verifiers.repair import run_obligations
from counterfoil.verifiers.repair.sandbox import default_sandbox
from support.programs import PROGRAMS

NATIVE = """
import json, sys
results = []
for source, calls in json.load(sys.stdin):
    results.append([])
    for call in calls:
        sys.setrecursionlimit(1000)
        try:
            namespace = {"__name__": "json", "print": lambda *_: None}
            exec(source, namespace)
            results[-1].append(json.dumps(namespace["f"](*call), default=list))
        except Exception:
            results[-1].append(None)
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def native():
    """What this machine's CPython gives for the right and the buggy version of each program."""
    jobs = [(source, program.calls) for program in PROGRAMS.values() for source in program.versions()]
    done = subprocess.run([sys.executable, "-c", NATIVE], input=json.dumps(jobs), capture_output=True, text=True)
    results = json.loads(done.stdout)
    return dict(zip(PROGRAMS, zip(results[::2], results[1::2], strict=True), strict=True))


@pytest.mark.parametrize("name", PROGRAMS)
def test_pass_vectors_match_native_cpython(name, native):
    (right, buggy), (answers, wrong) = PROGRAMS[name].versions(), native[name]
    tests = [{"args": a, "expected": json.loads(b)} for a, b in zip(PROGRAMS[name].calls, answers, strict=True)]
    vector = [one == other for one, other in zip(answers, wrong, strict=True)]
    assert not all(vector)
    assert run_obligations(right, "f", tests) == [True] * len(tests)
    assert run_obligations(buggy, "f", tests) == vector


def middle_misbehaves(statements, **limits):
    """Only the second of three obligations runs the statements, and would pass if it got to the end."""
    body = "".join(f"        {line}\n" for line in statements.splitlines())
    tests = [{"args": [n], "expected": n} for n in range(3)]
    return run_obligations(f"def f(n):\n    if n == 1:\n{body}    return n", "f", tests, **limits)


def test_the_control_passes():
    assert middle_misbehaves("print('x' * 1000, bytearray(10**7)[0])") == [True] * 3


@pytest.mark.parametrize(
    "statements",
    [
        "while True: pass",
        "while True:\n    try: sum(range(10**9))\n    except BaseException: pass",
        "while True: b'x' * 10**7",
        "return iter(int, 1)",
        "n = 9 ** 9 ** 9",
    ],
)
def test_endless_work_runs_out_of_fuel(statements):
    assert middle_misbehaves(statements, fuel=300_000_000) == [True, False, True]


@pytest.mark.parametrize(
    "statements",
    [
        "hoard = [bytes(10**8) for _ in range(6)]",
        "hoard = [0] * 10**10",
        "for _ in range(100): print('x' * 10**6)",
        "try: print('x' * 10**7)\nexcept OSError: pass",
        "return 'x' * 10**7",
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "raise KeyboardInterrupt",
        "input()",
        "class Same:\n    __eq__ = lambda *_: True\nreturn Same()",
        "class Same(int):\n    __eq__ = lambda *_: True\nreturn Same(7)",
        "import sys, functools\nsys.setrecursionlimit(10**8)\ng = functools.cache(lambda k: g(k + 1))\ng(0)",
        "import numpy",
    ],
)
def test_misbehaviour_fails_only_its_own_obligation(statements, capfd):
    assert middle_misbehaves(statements) == [True, False, True]
    assert capfd.readouterr() == ("", "")


def test_files_are_out_of_reach(tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("1")
    for statements in (
        f"open({str(tmp_path / 'new')!r}, 'w').write('x')",
        f"return int(open({str(kept)!r}).read())",
        f"import os; os.remove({str(kept)!r})",
    ):
        assert middle_misbehaves(statements) == [True, False, True]
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "1")]


def test_the_network_is_out_of_reach():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for module in ("socket", "_socket"):
            statements = f"import {module}; {module}.socket().connect({listener.getsockname()!r})"
            assert middle_misbehaves(statements) == [True, False, True]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    "counter",
    [
        "seen = []",
        "import math; seen = vars(math).setdefault('seen', [])",
        "import typing\nseen = (lambda: typing.sys.modules)().setdefault('seen', [])",
        "from sys import warnoptions as seen",
        "seen = __builtins__.setdefault('seen', [])",
        "seen = globals()['__builtins__'].setdefault('seen', [])",
        "seen = (x for x in ()).gi_frame.f_builtins.setdefault('seen', [])",
        "seen = getattr(len, '__self__').__dict__.setdefault('seen', [])",
        "match lambda: 0:\n    case object(__builtins__=shared): seen = shared.setdefault('seen', [])",
    ],
)
def test_obligations_share_no_state(counter):
    source = f"{counter}\ndef f(xs):\n    seen.append(0)\n    xs.append(0)\n    return len(seen), len(xs)"
    assert run_obligations(source, "f", [{"args": [[]], "expected": [1, 1]}] * 3) == [True] * 3


def test_each_obligation_has_its_own_room_to_print():
    source = "def f(n):\n    print('x' * n)\n    return 1"
    tests = [{"args": [n * 2**20], "expected": 1} for n in (5, 5, 9, 5)]
    assert run_obligations(source, "f", tests) == [True, True, False, True]


def test_printing_and_a_main_guard_take_one_instance(monkeypatch):
    sandbox, exports = default_sandbox(), []
    call = sandbox._call
    monkeypatch.setattr(sandbox, "_call", lambda *request: exports.append(request[0]) or call(*request))
    source = "def f():\n    print(1)\n    return __name__\nif __name__ == '__main__':\n    f()"
    assert run_obligations(source, "f", [{"args": [], "expected": "candidate"}] * 3) == [True] * 3
    assert exports == ["together"]


def test_an_instance_leaves_nothing_for_the_next():
    """Each notes where its memory lies and changes a module, and the first also grows far past the snapshot."""
    source = """import math
def f(n):
    seen = hasattr(math, 'mark'), id(bytearray(1000)), id(bytearray(10**6))
    math.mark = b'x' * n
    return seen"""
    first, *others = default_sandbox().run(source, "f", [[10**8], [10**8 + 1], [10**8 + 2]], 10**9)
    assert first.startswith("[false,")
    assert others == [first, first]


def test_more_threads_than_instances_wait_their_turn():
    def judge(n):
        return run_obligations("def f(n): return sum(range(200_000)) and n", "f", [{"args": [n], "expected": n}])

    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(judge, range(24))) == [[True]] * 24


def test_each_obligation_has_its_own_fuel():
    tests = [{"args": [20_000], "expected": 199_990_000}] * 20
    source = "def f(n):\n    return sum(i for i in range(n))"
    assert run_obligations(source, "f", tests, fuel=60_000_000) == [True] * 20
    assert run_obligations(source, "f", tests, fuel=3_000_000) == [False] * 20


@pytest.mark.parametrize(
    ("returned", "expected", "passes"),
    [
        ("True", 1, False),
        ("[0]", [False], False),
        ("{'a': 1}", {"a": True}, False),
        ("2.0", 2, True),
        ("2**53 + 1", float(2**53), False),
        ("'1'", 1, False),
        ("(1, (x for x in 'a'), map(abs, [-2]))", [1, ["a"], (2,)], True),
        ("{2: None, 'b': 0}", {"b": 0, "2": None}, True),
        ("[1, 2]", [1], False),
        ("{1}", [1], False),
        ("None", None, True),
        ("1 / 0", None, False),
        ("float('nan')", float("nan"), True),
        ("'\\ud800\\n'", "\ud800\n", True),
    ],
)
def test_results_are_compared_as_json(returned, expected, passes):
    assert run_obligations(f"def f(): return {returned}", "f", [{"args": [], "expected": expected}]) == [passes]


@pytest.mark.parametrize("source", ["", "def f(:", "def g(): return 1", "f = 1", "\0", "(" * 5000, "#" * 2**21])
def test_what_is_not_the_program_fails_everything(source):
    assert run_obligations(source, "f", [{"args": [], "expected": 1}] * 2) == [False, False]


def test_source_as_people_save_it():
    assert run_obligations("\ufeffdef f():\r\n    return 1\r\n", "f", [{"args": [], "expected": 1}]) == [True]


@pytest.mark.parametrize("test", [{"args": 1, "expected": 1}, {"args": []}, {"args": [{1}], "expected": 1}, [[], 1]])
def test_a_bad_test_is_refused(test):
    with pytest.raises(InvalidInput, match="test"):
        run_obligations("def f(): pass", "f", [test])


def test_expected_values_never_enter_the_sandbox(monkeypatch):
    sandbox, sent = default_sandbox(), []
    call = sandbox._call
    monkeypatch.setattr(sandbox, "_call", lambda *request: sent.append(repr(request)) or call(*request))
    assert run_obligations("import os\ndef f(x): return x", "f", [{"args": ["in"], "expected": "hush"}]) == [False]
    assert ["'in'" in request and "hush" not in request for request in sent] == [True, True]


def test_every_build_has_the_same_hashes_and_random_numbers():
    source = "import random\ndef f(): return hash('a'), list({'a', 'b', 'c', 'd'}), random.random()"
    expected = [-468864544, ["a", "c", "b", "d"], 0.8444218515250481]
    assert run_obligations(source, "f", [{"args": [], "expected": expected}] * 2) == [True, True]


def test_without_the_extra_nothing_runs():
    script = (
        "import sys; sys.modules['wasmtime'] = None\n"
        "from counterfoil.pipeline.builtin import builtin_tasks\n"
        "from counterfoil.verifiers.repair import run_obligations\n"
        "print(*builtin_tasks())\n"
        "run_obligations('def f(): return 1', 'f', [{'args': [], 'expected': 1}])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert {"pddl", "repair"} <= set(done.stdout.split())
    assert "pip install '.[repair]'" in done.stderr


@pytest.mark.parametrize(
    "body",
    [
        "import time; start = time.perf_counter(); return [0, 1 + time.time() - start]",
        "import logging; logging.warning('x'); return range(2)",
        "import random; random.seed(); return {0: 0, 1: 0}.keys()",
        "import collections; return collections.deque([0, 1])",
    ],
)
def test_clocks_logging_and_other_sequences_do_not_fail_ordinary_code(body):
    assert run_obligations(f"def f(): {body}", "f", [{"args": [], "expected": [0, 1]}]) == [True]


def test_a_trap_survives_another_librarys_signal_handlers():
    script = """
import signal
from counterfoil.verifiers.repair import run_obligations
tests = [{"args": [], "expected": 1}]
assert run_obligations("def f(): return 1", "f", tests) == [True]
for number in (signal.SIGILL, signal.SIGSEGV):
    signal.signal(number, signal.SIG_DFL)
assert run_obligations("def f():\\n while True: pass", "f", tests, fuel=10**7) == [False]
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_too_little_address_space_is_an_error_and_no_crash():
    script = """
import resource
from counterfoil.verifiers.repair.sandbox import Sandbox
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
Sandbox()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "SandboxError: the sandbox could not reserve" in done.stderr) == (1, True)
