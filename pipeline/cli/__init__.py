"""The `counterfoil` command. It exits 0 when all is well, 1 on findings or a refusal, and 2 on a wrong call.

Each command imports what it needs when it runs, so `--help` loads only click and these files.
"""

import click

from counterfoil.pipeline.cli import auditing, exchange, exporting, repair, showing, studies
from counterfoil.pipeline.cli.common import Commands


@click.group(cls=Commands)
@click.version_option(package_name="counterfoil")
def main() -> None:
    """Self-training in which every target cites a verifier's receipt, on a ledger that anyone can audit."""


for command in (
    *studies.COMMANDS,
    *auditing.COMMANDS,
    *showing.COMMANDS,
    *exchange.COMMANDS,
    *exporting.COMMANDS,
    *repair.COMMANDS,
):
    main.add_command(command)
