"""Commands that run studies and report on them."""

from pathlib import Path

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


@click.command()
@ledger_argument
@json_option
def demo(folder: Path, as_json: bool) -> None:
    """Improve a small model on its own verified outputs, with DIR as the ledger. Run it again to resume."""
    from counterfoil.pipeline.demo import run_demo

    with prints_to_stderr(), open_intact(folder, "create") as ledger:
        result = run_demo(ledger)
    if as_json:
        say_json(result.figures)
    else:
        say(result.text)
    raise SystemExit(0 if result.audit_ok else 1)


@click.command()
@click.argument("study", metavar="STUDY.toml", type=FILE)
@ledger_argument
@click.option("--check", is_flag=True, help="Check the file and its protocol, and stop. No model is fetched.")
@click.option("--tune", is_flag=True, help="Evaluate on the validation cases, and leave the sealed ones closed.")
def run(study: Path, folder: Path, check: bool, tune: bool) -> None:
    """Carry out a study file, with DIR as the ledger. Run it again to resume."""
    from counterfoil.ledger.views.studies import studies_text
    from counterfoil.pipeline.studyfile import read_study

    plan = read_study(study)
    if check:
        say(f"{study} is a valid study")
        return
    with open_intact(folder, "create") as ledger:
        protocols = plan.run(ledger, tune=tune)
        with ledger.history() as history:
            say(studies_text(history, protocols))


@click.command()
@ledger_argument
def report(folder: Path) -> None:
    """Print every study in a ledger: harvests, arms, comparisons and gates."""
    from counterfoil.ledger import Protocol
    from counterfoil.ledger.views.studies import studies_text

    with open_intact(folder) as ledger, ledger.history() as history:
        say(studies_text(history, list(history.all(Protocol))))


COMMANDS = (demo, run, report)
