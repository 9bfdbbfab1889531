"""What a display is made of. Each display is built once from these, then rendered as HTML or as plain text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["good", "bad", "warn", "plain"]
MAX_ROWS = 50
_CELL_CHARACTERS = 400
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("accepted", "passed", "yes"), "good"),
    **dict.fromkeys(("rejected", "no", "tainted", "regressed"), "bad"),
    **dict.fromkeys(("malformed", "error", "failed", "declared"), "warn"),
}


def clipped(text: str, limit: int = _CELL_CHARACTERS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text) - limit:,} more characters)"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tone_of(word: str) -> Tone:
    return _TONES.get(word, "plain")


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone

    @classmethod
    def of(cls, word: str) -> "Badge":
        return cls(word, tone_of(word))


@dataclass(frozen=True)
class Code:
    """An id, or a user's or a model's own words."""

    text: str


@dataclass(frozen=True)
class Absent:
    """Why there is nothing to show. It is styled apart, so no model's words can pass for it."""

    text: str


class Plot:
    """A cell that only draws what the cells beside it say, so plain text leaves its column out."""


@dataclass(frozen=True)
class Axis(Plot):
    """A heading for a column of intervals."""


@dataclass(frozen=True)
class Interval(Plot):
    rate: float
    low: float
    high: float
    reference: bool


@dataclass(frozen=True)
class Effect(Plot):
    """A bar to either side of zero, from -1 to 1."""

    size: float


@dataclass(frozen=True)
class Shares(Plot):
    parts: Sequence[tuple[str, int]]
    """Outcomes and their counts."""


Cell = str | int | Badge | Code | Absent | Plot


@dataclass(frozen=True)
class Answer:
    question: str
    headline: str
    tone: Tone
    detail: str


@dataclass(frozen=True)
class Answers:
    items: Sequence[Answer]


@dataclass(frozen=True)
class Note:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Facts:
    rows: Sequence[tuple[str, Cell]]


@dataclass(frozen=True)
class Table:
    headers: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    more: int = 0
    """Rows that are left out."""

    @classmethod
    def of(cls, headers: Sequence[Cell], rows: Iterable[Sequence[Cell]], total: int | None = None) -> "Table":
        """The first rows, without the columns that are empty in all of them. `total` counts rows not given too."""
        every = list(rows)
        shown = every[:MAX_ROWS]
        kept = [place for place in range(len(headers)) if any(row[place] != "" for row in shown)]
        cells = [[row[place] for place in kept] for row in shown]
        return cls([headers[place] for place in kept], cells, (len(every) if total is None else total) - len(shown))


@dataclass(frozen=True)
class Quote:
    label: str
    """Empty for a table of our own that is already laid out as text."""
    text: Code | Absent


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    title: str
    detail: str
    tone: Tone
    count: int
    subject: bool


@dataclass(frozen=True)
class Picture:
    """Groups of records, with an arrow from each to those that derive from it."""

    width: int
    height: int
    boxes: Sequence[Box]
    arrows: Sequence[Sequence[tuple[float, float]]]
    """The points that each passes through, downwards."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    aside: Sequence[Cell] = ()
    fold: Literal["never", "open", "closed", "line"] = "never"
    """A "line" is closed too, and plain text gives only its heading, which names a record to show."""


Block = Answers | Note | Facts | Table | Quote | Picture | Section
