"""Commands for program repair."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from counterfoil.pipeline.cli.common import PATH, json_option, ledger_argument, open_intact, say, say_json

if TYPE_CHECKING:
    from counterfoil.ledger import Finding

_SHOWN = 20


@click.group()
def repair() -> None:
    """Build and check the program-repair dataset."""


def _finish(findings: list[Finding], files: dict[str, int], as_json: bool) -> None:
    import msgspec

    from counterfoil.ledger.views.blocks import counted

    if as_json:
        say_json({"ok": not findings, "findings": msgspec.to_builtins(findings), "files": files})
    else:
        lines = [f"leakage audit: {counted(len(findings), 'finding') if findings else 'ok'}"]
        lines += [f"  {finding}" for finding in findings[:_SHOWN]]
        lines += [f"wrote {sum(files.values()):,} rows in {len(files)} files"] if files else []
        say("\n".join(lines))
    raise SystemExit(1 if findings else 0)


@repair.command()
@ledger_argument
@click.option("--out", type=PATH, required=True, help="The folder for the 21 files.")
@click.option("--tasks", nargs=3, type=int, metavar="TRAIN VALIDATION TEST", help="Default: 3500 750 750.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0)
@json_option
def build(folder: Path, out: Path, tasks: tuple[int, int, int] | None, seed: int, as_json: bool) -> None:
    """Record the dataset in the ledger DIR and, if nothing leaks, write its views. Run it again to resume."""
    from counterfoil.pipeline.repair import audit_leakage, build_dataset, write_views
    from counterfoil.verifiers.repair import FULL_SIZE

    out.mkdir(parents=True, exist_ok=True)
    with open_intact(folder, "create") as ledger:
        dataset = build_dataset(ledger, dict(zip(FULL_SIZE, tasks, strict=True)) if tasks else FULL_SIZE, seed=seed)
        findings = audit_leakage(ledger, dataset)
        _finish(findings, {} if findings else write_views(ledger, dataset, out), as_json)


@repair.command()
@ledger_argument
@json_option
def leakage(folder: Path, as_json: bool) -> None:
    """Audit the latest dataset in DIR for overlap between splits and for special-cased inputs."""
    from counterfoil.pipeline.repair import audit_leakage, latest_dataset

    with open_intact(folder) as ledger:
        _finish(audit_leakage(ledger, latest_dataset(ledger)), {}, as_json)


COMMANDS = (repair,)
