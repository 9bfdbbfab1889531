"""Commands that check a ledger, sign it, read it and recall from it."""

import os
from pathlib import Path

import click

from counterfoil.pipeline.cli.common import (
    FILE,
    PATH,
    json_option,
    ledger_argument,
    open_intact,
    prints_to_stderr,
    say,
    say_json,
)


@click.command()
@ledger_argument
@click.option("--replay", is_flag=True, help="Run the verifiers again on every receipt.")
@click.option("--task", "tasks", metavar="FILE.py:NAME", multiple=True, help="Replay with this task of yours too.")
@click.option("--checkpoint", type=FILE, help="A signed checkpoint to hold the history against.")
@click.option("--public-key", type=FILE, help="The signer's .pub file. It alone checks a bundle's own checkpoint.")
@json_option
def audit(
    folder: Path, replay: bool, tasks: tuple[str, ...], checkpoint: Path | None, public_key: Path | None, as_json: bool
) -> None:
    """Check hashes, chain, tree, indexes and every rule from scratch. DIR may be a bundle."""
    import msgspec

    from counterfoil.ledger import Audit, DamagedLedger, Ledger

    try:
        # Not `open_intact`: the audit begins with the same check, which reads the whole file.
        with prints_to_stderr(), Ledger(folder, readonly=True) as ledger:
            verifiers = []
            if replay or tasks:
                from counterfoil.pipeline.builtin import builtin_tasks, load_task

                verifiers = [*builtin_tasks().values(), *map(load_task, tasks)]
            result = ledger.audit(verifiers=verifiers, checkpoint=checkpoint, public_key=public_key)
    except DamagedLedger as damage:
        result = Audit.of_damage([str(damage)])
    if as_json:
        say_json({"ok": result.ok, **msgspec.to_builtins(result)})
    else:
        say(result.text())
    raise SystemExit(0 if result.ok else 1)


@click.command("checkpoint")
@ledger_argument
@click.option("--key", type=PATH, required=True, help="The private key, outside DIR. Made if missing, with KEY.pub.")
def sign(folder: Path, key: Path) -> None:
    """Print a signed checkpoint of the log. Keep it where the ledger's writers cannot change it."""
    with open_intact(folder, "write" if os.access(folder, os.W_OK) else "read") as ledger:
        click.echo(ledger.checkpoint(key).encode(), nl=False)  # signed bytes, whatever the terminal's encoding


@click.command()
@ledger_argument
@click.argument("record", metavar="ID")
@click.option("--reason", required=True, help="Why it is no longer trusted. This stays on record.")
def revoke(folder: Path, record: str, reason: str) -> None:
    """Stop trusting a verifier, contract, case, target or model for good, and print what that taints."""
    with open_intact(folder, "write") as ledger:
        say(f"Revoked. {ledger.revoke(record, reason)}")


@click.command("check-adapter")
@ledger_argument
@click.argument("adapter", metavar="ID")
@click.argument("files", metavar="[FOLDER]", required=False, type=click.Path(exists=True, file_okay=False))
def check_adapter(folder: Path, adapter: str, files: str | None) -> None:
    """Check that FOLDER, or else the ledger's own copy, holds the files that were trained."""
    with open_intact(folder) as ledger:
        differences = ledger.check_adapter(adapter, files)
        say("\n".join(differences) or f"These are the files of {ledger[adapter]}.")
        if revocation := ledger.lineage(adapter).revocation:
            say(f"It is tainted: {ledger[revocation.subject]} was revoked ({revocation.reason!r}).")
    raise SystemExit(1 if differences else 0)


COMMANDS = (audit, sign, revoke, check_adapter)
