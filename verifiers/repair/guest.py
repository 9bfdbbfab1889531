"""What runs inside the sandbox. It is imported once, at build time, and every instance starts from that snapshot.

A candidate can tamper with all of this. It gains nothing: the expected values and the comparison are outside.
"""

import builtins
import contextlib
import gc
import importlib
import io
import itertools
import json
import math
import opcode
import random
import sys
import time
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from types import CodeType, ModuleType

MAX_OUTPUT = 8 * 2**20
_MODULES = (
    "__future__ abc annotationlib array ast base64 binascii bisect calendar cmath collections collections.abc "
    "contextlib copy csv dataclasses datetime decimal difflib encodings.ascii encodings.latin_1 encodings.utf_16 "
    "encodings.unicode_escape enum fnmatch fractions functools graphlib hashlib heapq inspect io itertools json "
    "keyword logging math numbers operator os pprint queue random re statistics string struct textwrap time traceback "
    "types typing unicodedata unittest warnings weakref _pylong _strptime"
)
_PURE_BUILTINS = (
    "abs all any bin bool bytes callable chr dict divmod enumerate filter float frozenset hex int isinstance iter len "
    "list map max min next oct ord pow print range reversed round set slice sorted str sum tuple zip "
    "ArithmeticError AssertionError IndexError KeyError LookupError NotImplementedError OverflowError "
    "StopIteration TypeError ValueError ZeroDivisionError"
)
_PURE_IMPORTS = {
    "bisect": "bisect bisect_left bisect_right insort insort_left insort_right",
    "collections": "Counter OrderedDict defaultdict deque",
    "functools": "cache lru_cache reduce",
    "heapq": "heapify heappop heappush heappushpop heapreplace merge nlargest nsmallest",
    "itertools": " ".join(name for name in vars(itertools) if name[0] != "_"),
    "math": " ".join(name for name in vars(math) if name[0] != "_"),
    "string": "ascii_letters ascii_lowercase ascii_uppercase digits hexdigits punctuation whitespace",
    "typing": "Any Dict List Optional Set Tuple",
}
_REACHING_NAMES = set(vars(builtins)).difference(_PURE_BUILTINS.split()) | {"format_map"}
_REACHING_MEMBERS: dict[str, set[str]] = {}
"""For each module that self-contained code may import, the members that it may not name."""
_REACHING_PREFIXES = ("_", "ag_", "co_", "cr_", "f_", "gi_", "tb_")
_REACHING_OPCODES = {opcode.opmap[name] for name in ("STORE_ATTR", "DELETE_ATTR", "LOAD_BUILD_CLASS", "MATCH_CLASS")}
_IMPORT = opcode.opmap["IMPORT_NAME"]


def _self_contained(program: CodeType) -> bool:
    """Whether code has no way to reach anything that outlives its namespace."""
    names, imported, codes = set[str](), set[str](), [program]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        operations, arguments = code.co_code[::2], code.co_code[1::2]
        # With more names, an import's argument would not fit in its one byte.
        if len(code.co_names) > 256 or not _REACHING_OPCODES.isdisjoint(operations):
            return False
        names.update(name for name in code.co_names if name != "__name__")  # wherever it is read, it is only text
        if _IMPORT in operations:
            imported |= {code.co_names[at] for one, at in zip(operations, arguments, strict=True) if one == _IMPORT}
    return (
        names.isdisjoint(_REACHING_NAMES)
        and not any(name.startswith(_REACHING_PREFIXES) for name in names)
        and all(module in _REACHING_MEMBERS and names.isdisjoint(_REACHING_MEMBERS[module]) for module in imported)
    )


class _Drain(io.TextIOBase):
    written = 0

    def write(self, text: str) -> int:
        self.written += len(text)
        if self.written > MAX_OUTPUT:
            raise OSError("too much output")
        return len(text)


def _listed(value: object) -> list[object]:
    if not isinstance(value, Iterator | KeysView | ValuesView | ItemsView | deque | range):
        raise TypeError("not JSON")
    return list(value)


_drain = _Drain()
_encode = json.JSONEncoder(default=_listed, separators=(",", ":")).encode


def _call(code: CodeType, module: ModuleType, entry_point: str, arguments: list[object]) -> str:
    """The result as one line of JSON, or an empty line."""
    try:
        exec(code, vars(module))
        result = _encode(vars(module)[entry_point](*arguments))
    except (MemoryError, RecursionError):
        # How soon these come can depend on what ran before, so only an instance of its own may settle them.
        raise
    except BaseException:
        return ""
    return result if max(len(result), _drain.written) <= MAX_OUTPUT else ""


def _together(source: str, entry_point: str, calls: list[list[object]]) -> str:
    try:
        code = compile(source, "<candidate>", "exec")
    except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
        return f"invalid\n{error!a}"
    if entry_point not in code.co_names:
        return f"invalid\nit does not define {entry_point!a}"
    if _self_contained(code):
        with contextlib.suppress(MemoryError, RecursionError):
            results = [_call(code, ModuleType("candidate"), entry_point, one) for one in calls]
            # The calls print into one count, so only instances of their own can say which passed the limit.
            if _drain.written <= MAX_OUTPUT:
                return "\n".join(["done", *results])
    return "apart"


def _refuse_open(event: str, _: object) -> None:
    if event == "open":
        raise PermissionError("there are no files here")


def _stop_looking_for_files() -> None:
    """The stubbed system calls trap. Imports and syntax errors look for files, and should raise as usual instead."""
    sys.meta_path.clear()
    sys.addaudithook(_refuse_open)


class WitWorld:
    def together(self, request: str) -> str:
        """A status line, then a line for each call if they can safely share this instance."""
        _stop_looking_for_files()
        return _together(*json.loads(request))

    def alone(self, request: str) -> str:
        _stop_looking_for_files()
        source, entry_point, (arguments,) = json.loads(request)
        module = sys.modules["candidate"] = ModuleType("candidate")
        with contextlib.suppress(MemoryError, RecursionError):
            return _call(compile(source, "<candidate>", "exec"), module, entry_point, arguments)
        return ""


def _prepare() -> None:
    for name in _MODULES.split():
        importlib.import_module(name)
    for name, pure in _PURE_IMPORTS.items():
        module = sys.modules[name]
        _REACHING_MEMBERS[name] = {*vars(module), *getattr(module, "__all__", ())}.difference(pure.split())
    sys.stdin, sys.stdout, sys.stderr = io.StringIO(), _drain, _drain
    sys.modules["warnings"].simplefilter("ignore")
    random.seed(0)
    # There is no clock and no entropy to ask, and asking would trap. Time stands still instead.
    for clock in ("time", "monotonic", "perf_counter", "process_time"):
        vars(time).update({clock: lambda: 0.0, f"{clock}_ns": lambda: 0})
    seed = random.seed
    vars(random)["seed"] = lambda a=None, version=2: seed(0 if a is None else a, version)
    # Programs use it for infinity, and this 32-bit build's own is small enough for real values to pass it.
    vars(sys)["maxsize"] = 2**63 - 1
    # Warm code and frozen objects are not written to again, so an instance copies fewer pages.
    for _ in range(64):
        _together("def f(x):\n    return [y + 1 for y in x]", "f", json.loads("[[[1]], [[2]]]"))
    gc.collect()
    gc.freeze()


if sys.platform == "wasi":
    _prepare()
