"""Running untrusted source on arguments. Only source and arguments go in, and only JSON text comes out."""

import atexit
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from threading import Semaphore
from typing import Any

from counterfoil.ledger.extras import require
from counterfoil.verifiers.repair.guest import MAX_OUTPUT

MEMORY = 512 * 2**20
_SHARED_FUEL = 200_000_000
_SLOTS = 7
"""Instances that can run at once, in 4 GiB of address space. Further threads wait."""


class NotAProgram(ValueError):
    """The source does not compile, or never names its entry point."""


def require_sandbox() -> None:
    require("repair", "wasmtime", "componentize_py")


class Sandbox:
    def __init__(self, cache: Path | None = None) -> None:
        require_sandbox()
        from wasmtime.component import Linker

        from counterfoil.verifiers.repair import building

        self._engine = building.make_engine(_SLOTS, MEMORY)
        self._component = building.load(self._engine, cache)
        self._linker = Linker(self._engine)
        self._slots = Semaphore(_SLOTS)

    def _call(self, export: str, request: object, fuel: int) -> str | None:
        """One call on a fresh instance. None if it trapped. A failure to start is raised: it is no verdict."""
        import wasmtime

        with self._slots, wasmtime.Store(self._engine) as store:
            store.set_limits(memory_size=MEMORY)
            store.set_fuel(_SHARED_FUEL)
            function = self._linker.instantiate(store, self._component).get_func(store, export)
            assert function is not None
            store.set_fuel(fuel)
            try:
                return str(function(store, json.dumps(request)))
            except (wasmtime.WasmtimeError, wasmtime.Trap):
                return None

    def run(self, source: str, entry_point: str, calls: Sequence[Sequence[Any]], fuel: int) -> list[str]:
        """Each call's result as JSON, or an empty string where it gave none.

        Each call is entitled to an instance of its own with all of `fuel`. They share one only if the code can reach
        no common state and they all end within one call's fuel, which gives the same results much sooner.
        """
        shared = self._call("together", [source, entry_point, calls], min(fuel, _SHARED_FUEL))
        status, *lines = (shared or "apart").split("\n")
        if status == "invalid":
            raise NotAProgram(lines[0])
        if status == "done":
            return lines
        results = (self._call("alone", [source, entry_point, [call]], fuel) or "" for call in calls)
        # A candidate with an instance of its own could have lifted the limit inside.
        return [result if len(result) <= MAX_OUTPUT else "" for result in results]


@cache
def default_sandbox() -> Sandbox:
    # wasmtime's objects print errors if they are still alive when Python takes its modules down.
    atexit.register(default_sandbox.cache_clear)
    return Sandbox()
