"""Commands that turn a ledger into a file, and a bundle back into a ledger."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from counterfoil.pipeline.cli.common import FILE, PATH, ledger_argument, open_intact, say

if TYPE_CHECKING:
    from counterfoil.ledger import Ledger, Manifest


class Format(NamedTuple):
    write: Callable[..., str]
    """Given the ledger, the path and its options by name. Returns what to tell the user."""
    options: tuple[str, ...] = ()
    checks_storage: bool = False
    """It begins with the check that `open_intact` makes, which reads the whole file."""


def _adapter_files(ledger: Ledger, manifest: Manifest) -> str:
    from counterfoil.ledger.views.blocks import counted

    adapters = 1 if manifest.ancestry_of else len(ledger.adapters())
    return f"the files of {len(manifest.adapter_files):,} of {counted(adapters, 'adapter')}"


def _bundle(ledger: Ledger, out: Path, key: Path | None, checkpoint: Path | None, **options: Any) -> str:
    from counterfoil.ledger.views.blocks import counted

    if key and checkpoint:
        raise click.UsageError("Give --key to sign a new checkpoint, or --checkpoint to use one, but not both.")
    manifest = ledger.export_bundle(out, checkpoint=ledger.checkpoint(key) if key else checkpoint, **options)
    records = f"{manifest.records:,} of {counted(manifest.size, 'record')}"
    lines = [f"Wrote {out}: {records}, {_adapter_files(ledger, manifest)}."]
    if manifest.checkpoint is None:
        lines.append("It is not signed: pass --key or --checkpoint if its reader should not have to trust the copy.")
    if manifest.ancestry_of and manifest.withheld:
        withheld = counted(manifest.withheld, "protected text")
        lines.append(f"It withholds {withheld}, so not every verdict can be replayed.")
    if reason := manifest.why_not_restorable:
        lines.append(f"This is not a backup, and it cannot be restored: {reason}.")
    else:
        lines.append(f"`counterfoil restore` makes a ledger of it again, with head {manifest.head}.")
    return "\n".join(lines)


def _html(ledger: Ledger, out: Path, protected: bool) -> str:
    audit = ledger.export_html(out, protected=protected)
    if not audit.ok:
        raise click.ClickException(f"Wrote {out}, with the findings of its audit.\n{audit!r}")
    return f"Wrote {out}.\n{audit!r}"


def _exchanged(function: str, *options: str) -> Format:
    def write(ledger: Ledger, out: Path, **given: Any) -> str:
        from counterfoil.pipeline import exchange

        return repr(getattr(exchange, function)(ledger, out, **given))

    return Format(write, options)


FORMATS = {
    "sft": _exchanged("export_sft", "targets", "adapter"),
    "preference": _exchanged("export_preference", "targets", "adapter"),
    "prov": _exchanged("export_prov", "adapter"),
    "in-toto": _exchanged("export_in_toto", "targets", "adapter"),
    "html": Format(_html, ("protected",), checks_storage=True),
    "bundle": Format(_bundle, ("adapter", "protected", "adapter_files", "key", "checkpoint"), checks_storage=True),
}


@click.command()
@ledger_argument
@click.option("--format", "name", type=click.Choice(list(FORMATS)), required=True)
@click.option("--out", type=PATH, required=True, help="The file to write.")
@click.option("--adapter", metavar="ID", help="Only this adapter: its ancestry and results, or its targets.")
@click.option("--targets", metavar="ID", help="This target set, by its id or its selector's name.")
@click.option("--protected", is_flag=True, help="Include protected text. A backup needs it.")
@click.option(
    "--adapter-files/--no-adapter-files",
    default=None,
    help="Carry adapters' folders. By default a whole ledger does, and an ancestry does not.",
)
@click.option("--key", type=PATH, help="Sign a new checkpoint with this key, and include it.")
@click.option("--checkpoint", type=FILE, help="Include this checkpoint.")
@click.pass_context
def export(context: click.Context, /, folder: Path, name: str, out: Path, **options: Any) -> None:
    """Write a ledger, or part of it, as one file."""
    from counterfoil.ledger import Ledger
    from counterfoil.ledger.exports import export_path

    chosen = FORMATS[name]
    for option in options.keys() - chosen.options:
        if context.get_parameter_source(option) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{option.replace('_', '-')} does not apply to the format {name}.")
    export_path(out, folder)
    with Ledger(folder, readonly=True) if chosen.checks_storage else open_intact(folder) as ledger:
        say(chosen.write(ledger, out, **{option: options[option] for option in chosen.options}))


@click.command("restore")
@click.argument("bundle", type=FILE)
@ledger_argument
def restore_(bundle: Path, folder: Path) -> None:
    """Make a ledger from a whole-ledger bundle, in a new or empty folder."""
    from counterfoil.ledger import Ledger, restore
    from counterfoil.ledger.views.blocks import counted

    manifest = restore(bundle, folder)
    with Ledger(folder, readonly=True) as ledger:
        records = counted(len(ledger), "record")
        say(f"Restored {records} and {_adapter_files(ledger, manifest)}. The head is {ledger.head}.")


COMMANDS = (export, restore_)
