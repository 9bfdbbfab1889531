"""The command that reads a ledger in a terminal."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from counterfoil.pipeline.cli.common import ledger_argument, open_intact, say, say_json

if TYPE_CHECKING:
    from counterfoil.ledger import Ledger

LATEST = "latest"


def _one(ledger: Ledger, record: str, view: str | None, other: str | None, protected: bool) -> str:
    from counterfoil.ledger import Adapter
    from counterfoil.ledger.views.card_text import model_card
    from counterfoil.ledger.views.relatives import difference_view, impact_view, lineage_view

    subject = ledger.latest_report() if record == LATEST else ledger[record]
    if other is not None:
        return difference_view(ledger.diff(subject, other)).text
    if view == "lineage":
        return lineage_view(ledger.lineage(subject)).text
    if view == "impact":
        return impact_view(ledger.impact(subject)).text
    if view == "card":
        with ledger.history() as history:
            return model_card(history, history.get(Adapter, subject.id))
    return ledger.show(subject, protected=protected).text


@click.command()
@ledger_argument
@click.argument("record", metavar="[ID]", required=False)
@click.option("--lineage", is_flag=True, help="What ID derives from.")
@click.option("--impact", is_flag=True, help="What derives from ID.")
@click.option("--card", is_flag=True, help="The model card of the adapter ID, as of now.")
@click.option("--diff", "other", metavar="ID", help="How the two lineages differ.")
@click.option("--kind", help="List records of this kind, such as adapter. With other filters alone, receipt.")
@click.option("--case", metavar="ID", help="Only on this case.")
@click.option("--outcome", help="Only with this outcome, such as rejected.")
@click.option("--origin", help="Only with this origin, such as teacher.")
@click.option("--model", metavar="NAME|ID", help="Only from this model or adapter.")
@click.option("--stratum", help="Only on cases of this stratum.")
@click.option("--limit", type=click.IntRange(1), help="The most rows to list. Default: 20, or all with --json.")
@click.option("--json", "as_json", is_flag=True, help="List as JSON Lines.")
@click.option("--protected", is_flag=True, help="Also print protected text.")
def show(
    folder: Path,
    record: str | None,
    lineage: bool,
    impact: bool,
    card: bool,
    other: str | None,
    limit: int | None,
    as_json: bool,
    protected: bool,
    **filters: str | None,
) -> None:
    """Summarize a ledger or a bundle, list records, or print the one whose id begins with ID.

    The ID `latest` is the latest sealed report.
    """
    chosen = {"lineage": lineage, "impact": impact, "card": card, "diff": other is not None}
    views = [name for name, given in chosen.items() if given]
    listing = as_json or limit or any(value is not None for value in filters.values())
    if len(views) > (record is not None):
        raise click.UsageError("--lineage, --impact, --card and --diff each need an ID, and exclude each other.")
    if record is not None and listing:
        raise click.UsageError("Give an ID to see one record, or filters, --limit and --json to list some, not both.")
    with open_intact(folder) as ledger:
        if record is not None:
            say(_one(ledger, record, next(iter(views), None), other, protected))
        elif as_json:
            for row in ledger.find(**filters)[:limit].rows(protected=protected):
                say_json(row)
        else:
            say(ledger.find(**filters).show(limit or 20, protected=protected) if listing else ledger.show())


COMMANDS = (show,)
