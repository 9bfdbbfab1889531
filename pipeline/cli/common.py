"""What the commands share: arguments, opening a ledger, safe output and exit codes."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

if TYPE_CHECKING:
    from counterfoil.ledger import Ledger

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
ledger_argument = click.argument("folder", metavar="DIR", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")


@contextmanager
def open_intact(folder: Path, mode: Literal["read", "write", "create"] = "read") -> Iterator[Ledger]:
    """A ledger that LMDB can read without crashing. Only "create" makes one where there is none."""
    from counterfoil.ledger import Ledger

    with Ledger(folder, readonly=mode != "create") as ledger:
        ledger.check_storage()
        if mode == "write" and not ledger.manifest:
            with Ledger(folder) as writer:
                yield writer
        else:
            yield ledger


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Keeps what a task prints, or a program that it runs, out of the command's own output."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def say(text: object, *, err: bool = False) -> None:
    from counterfoil.ledger.views.terminal import printable

    click.echo(printable(str(text)), err=err)


def say_json(value: object) -> None:
    click.echo(json.dumps(value))


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.Exit):
            raise
        except Exception as error:
            from counterfoil.ledger import CounterfoilError, DamagedLedger, InvalidInput, StoreError, UnknownRecord

            if not isinstance(error, CounterfoilError | OSError):
                raise
            say(f"Error: {error}", err=True)
            wrong_call = isinstance(error, InvalidInput | UnknownRecord | StoreError | OSError)
            ctx.exit(2 if wrong_call and not isinstance(error, DamagedLedger) else 1)
