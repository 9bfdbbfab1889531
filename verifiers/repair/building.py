"""Building the sandbox: CPython for WebAssembly with every system call stubbed out, compiled once and cached."""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import wasmtime
from filelock import FileLock
from platformdirs import user_cache_path
from wasmtime import _ffi
from wasmtime.component import Component

from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.errors import CounterfoilError

_GUEST = Path(__file__).with_name("guest.py")
_WORLD = """
package counterfoil:repair;
world sandbox {
  export together: func(request: string) -> string;
  export alone: func(request: string) -> string;
}
"""
# componentize-py passes no environment to the interpreter, but it links in any extension module that it finds,
# and a module's constructor runs before Python starts. This one only calls setenv("PYTHONHASHSEED", "0", 1).
_HASH_SEED = r"""
(module
  (@dylink.0 (mem-info (memory 32 0)) (needed "libc.so"))
  (import "env" "memory" (memory 1))
  (import "env" "__memory_base" (global $base i32))
  (import "env" "setenv" (func $setenv (param i32 i32 i32) (result i32)))
  (data (global.get $base) "PYTHONHASHSEED\000\00")
  (func (export "__wasm_call_ctors")
    (drop (call $setenv (global.get $base) (i32.add (global.get $base) (i32.const 15)) (i32.const 1)))))
"""
_STACK_BYTES = 2 * 2**20
"""The most that wasmtime allows. It holds about a thousand levels of recursion through C."""
_RESIDENT_BYTES = 32 * 2**20
"""Twice the snapshot. What an instance used beyond this goes back to the system."""


class SandboxError(CounterfoilError):
    """The sandbox cannot be built or started. Nothing is ever run outside it instead."""


def _pool_memories(config: wasmtime.Config, slots: int, memory: int) -> None:
    """Have wasmtime copy the snapshot over a used memory. Mapping a new one costs more, in page faults.

    The Python package has these settings only as bindings to the C API.
    """
    config.memory_reservation = memory
    pool = _ffi.wasmtime_pooling_allocation_config_new()
    _ffi.wasmtime_pooling_allocation_config_total_memories_set(pool, slots)
    _ffi.wasmtime_pooling_allocation_config_max_memory_size_set(pool, memory)
    _ffi.wasmtime_pooling_allocation_config_linear_memory_keep_resident_set(pool, _RESIDENT_BYTES)
    _ffi.wasmtime_pooling_allocation_config_table_keep_resident_set(pool, _RESIDENT_BYTES)
    _ffi.wasmtime_pooling_allocation_config_total_stacks_set(pool, 0)
    _ffi.wasmtime_pooling_allocation_config_total_gc_heaps_set(pool, 0)
    _ffi.wasmtime_pooling_allocation_strategy_set(config.ptr(), pool)
    _ffi.wasmtime_pooling_allocation_config_delete(pool)


def make_engine(slots: int, memory: int) -> wasmtime.Engine:
    """An engine for up to `slots` instances at once, of `memory` bytes each."""
    config = wasmtime.Config()
    _pool_memories(config, slots, memory)
    config.consume_fuel = True
    # Ray and faulthandler replace signal handlers, and a trap that came as a signal would then kill the process.
    config.signals_based_traps = False
    config.max_wasm_stack = _STACK_BYTES
    config.cranelift_nan_canonicalization = True
    config.wasm_relaxed_simd_deterministic = True
    engine = wasmtime.Engine(config)
    if not engine.ptr():
        engine._consume()  # wasmtime raises nothing, and crashes on using or deleting the null pointer
        raise SandboxError("the sandbox could not reserve its 4 GiB of address space: raise the limit of `ulimit -v`")
    return engine


def _componentize(scratch: Path) -> Path:
    app = scratch / "app"
    app.mkdir()
    (app / _GUEST.name).write_bytes(_GUEST.read_bytes())
    (app / "hash_seed.cpython-314-wasm32-wasi.so").write_bytes(wasmtime.wat2wasm(_HASH_SEED))
    (scratch / "world.wit").write_text(_WORLD)
    # The tool searches the active environment for packages to link in, so it is shown an empty one.
    (scratch / "environment" / "site-packages").mkdir(parents=True)
    command = [sys.executable, "-c", "import componentize_py; componentize_py.script()", "-d", "world.wit"]
    command += ["componentize", "--stub-wasi", "-p", app.name, _GUEST.stem, "-o", "sandbox.wasm"]
    environment = os.environ | {"VIRTUAL_ENV": str(scratch / "environment"), "RUST_BACKTRACE": "0"}
    done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SandboxError(f"componentize-py could not build the sandbox:\n{done.stderr[-2000:]}")
    return scratch / "sandbox.wasm"


def build(engine: wasmtime.Engine, target: Path) -> None:
    """Write the compiled sandbox to `target`, whole or not at all."""
    with TemporaryDirectory(prefix=".building-", dir=target.parent) as scratch:
        compiled = Path(scratch, target.name)
        with compiled.open("wb") as stream:
            stream.write(Component.from_file(engine, _componentize(Path(scratch))).serialize())
            stream.flush()
            os.fsync(stream.fileno())
        compiled.replace(target)


def load(engine: wasmtime.Engine, cache: Path | None = None) -> Component:
    """The cached sandbox. It is built if it is missing, or if this machine cannot load it."""
    tools = [version("componentize-py"), version("wasmtime"), platform.machine()]
    recipe = text_id("\n".join([*tools, *(path.read_text(encoding="utf-8") for path in (Path(__file__), _GUEST))]))
    target = (cache or user_cache_path("counterfoil")) / f"sandbox-{recipe[:16]}.cwasm"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            try:
                return Component.deserialize_file(engine, str(target))
            except wasmtime.WasmtimeError:
                build(engine, target)
                return Component.deserialize_file(engine, str(target))
    except (OSError, wasmtime.WasmtimeError) as error:
        raise SandboxError(f"cannot keep the sandbox in {target.parent}, which must be writable: {error}") from error
