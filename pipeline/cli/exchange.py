"""Commands that bring in samples and adapters that were made elsewhere."""

from pathlib import Path
from typing import Any

import click

from counterfoil.pipeline.cli.common import (
    FILE,
    json_option,
    ledger_argument,
    open_intact,
    prints_to_stderr,
    say,
    say_json,
)

_OUTCOMES = ("accepted", "rejected", "malformed", "errors")


def _mapping(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    fields = {name: path for name, _, path in (pair.partition("=") for pair in pairs) if name and path}
    if len(fields) < len(pairs):
        raise click.BadParameter("write each as NAME=PATH, as in response=choices.0.text, and give a name once")
    return fields


@click.command("import")
@ledger_argument
@click.argument("files", metavar="FILE...", type=FILE, nargs=-1, required=True)
@click.option("--task", "task_name", required=True, help="A built-in task such as pddl, or FILE.py:NAME for your own.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "batch", "inspect"]),
    help="Default: batch with --cases or --requests, inspect for a .eval file, and else jsonl.",
)
@click.option("--field", "fields", metavar="NAME=PATH", multiple=True, callback=_mapping, help="Where a field is.")
@click.option("--drop", metavar="NAME", multiple=True, help="Leave this field out of the case.")
@click.option("--cases", type=FILE, help="For batch output: JSON Lines of each case's fields and `custom_id`.")
@click.option("--requests", type=FILE, help="For batch output: the request file.")
@click.option("--model", help="Who made the samples, in place of what the files say.")
@click.option("--recipient", help="The model to be trained, by hub name or folder. Any other is a teacher.")
@click.option("--negatives", type=click.IntRange(0, 1000), default=0, help="Rejected attempts to admit with a target.")
@click.option("--thinking", is_flag=True, help="The recipient thinks, so a target includes its reasoning.")
@click.option("--any-prompt", is_flag=True, help="Take samples that were made from another prompt than the task's.")
@json_option
def import_(
    folder: Path, files: tuple[Path, ...], task_name: str, form: str | None, as_json: bool, **given: Any
) -> None:
    """Verify and record samples made elsewhere.

    In JSON Lines, a row has a case's fields, `response` and optionally `model`.
    """
    from counterfoil.ledger.store.folder import DATA
    from counterfoil.pipeline import exchange
    from counterfoil.pipeline.builtin import load_task
    from counterfoil.pipeline.importing import record_samples, rehearse
    from counterfoil.pipeline.posing import pose_samples

    reading = {name: given.pop(name) for name in ("fields", "drop")}
    joined = {name: path for name in ("cases", "requests") if (path := given.pop(name))}
    form = form or ("batch" if joined else "inspect" if files[0].suffix.lower() == ".eval" else "jsonl")
    if joined and form != "batch":
        raise click.UsageError(f"--cases and --requests do not apply to the format {form}.")
    if form == "batch":
        samples = exchange.read_batch(*files, **joined, **reading)
    else:
        samples = (exchange.read_inspect if form == "inspect" else exchange.read_jsonl)(*files, **reading)
    with prints_to_stderr():
        task = load_task(task_name)
        posed = pose_samples(task, samples, model=given.pop("model"), any_prompt=given.pop("any_prompt"))
        if not (folder.is_file() or (folder / DATA).exists()):
            rehearse(task, posed, **given)
        with open_intact(folder, "create") as ledger:
            imported = record_samples(ledger, task, posed, **given)
    counts = {outcome: getattr(imported, outcome) for outcome in _OUTCOMES}
    if as_json:
        say_json(counts)
        return
    say(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))
    if known := len(posed) - imported.added:
        say(f"{known:,} of them were on record already")
    chosen = "" if given["recipient"] else " --recipient names another."
    say(f"The recipient is {imported.recipient.name!r}, and any other model is a teacher.{chosen}")
    for name, targets in imported.targets.items():
        say(f"{targets}: {targets.counts.targets:,} from {name!r}")


@click.command("import-adapter")
@ledger_argument
@click.argument("files", metavar="FOLDER", type=click.Path(exists=True, file_okay=False))
@click.option("--data", type=FILE, required=True, help="The sft or preference export that it was trained on.")
@click.option("--steps", type=click.IntRange(1), required=True, help="Optimizer steps taken.")
@click.option("--lr", type=float, required=True)
@click.option("--epochs", type=click.IntRange(1), required=True)
@click.option("--batch-size", type=click.IntRange(1), required=True)
@click.option("--seed", type=click.IntRange(0), required=True)
@click.option("--warmup", type=float, default=0.0, help="The share of steps spent warming up.")
def import_adapter(folder: Path, files: str, **declared: Any) -> None:
    """Record the PEFT LoRA in FOLDER, which was trained elsewhere on an export. Its claims are only declared."""
    from counterfoil.pipeline import exchange

    with open_intact(folder, "write") as ledger:
        adapter = exchange.import_adapter(ledger, files, **declared)
        say(f"Recorded {adapter}, with its files in {ledger.adapter_folder(adapter)}.\n{ledger.lineage(adapter)}")


COMMANDS = (import_, import_adapter)
