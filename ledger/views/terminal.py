"""Plain text that is safe to print: users' and models' words can hold terminal escape codes."""

import re
from collections.abc import Iterable, Sequence

# Control characters but tab and newline, lone surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> str:
    from tabulate import tabulate  # slow to import, and most commands print no table

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return tabulate(
        cells, list(map(printable, headers)), tablefmt="simple" if headers else "plain", disable_numparse=True
    )
