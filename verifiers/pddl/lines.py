"""Sorting the lines of a model's response into steps, prose and decoration.

Only the names that the problem declares are consulted, and they come before any other reading of a word.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from counterfoil.verifiers.pddl.domain import Domain
from counterfoil.verifiers.pddl.instance import Instance
from counterfoil.verifiers.pddl.steps import Malformed, Step
from counterfoil.verifiers.pddl.syntax import MAX_DEPTH

Kind = Literal["steps", "broken", "doubtful", "prose", "blank", "fence", "open", "close", "empty"]
"""A broken line is a step that cannot be read. A doubtful one is that too if it stands among steps."""


class Line(NamedTuple):
    place: int
    kind: Kind
    text: str = ""
    """For steps, the words before them."""
    number: float | None = None
    steps: tuple[Step, ...] = ()
    """For prose, the steps that it mentions."""
    bare: bool = False
    """The step had no parentheses."""
    margin: str = ""
    """Its indentation and bullet, or the sign that makes it a comment in code."""


_REMEMBERED_LINES, _SHORT_LINE = 2048, 200
_TAG = r"(?:(?:final|query|pddl)[ _-]?)?(?:plan|answer|solution)"
_MARK = re.compile(
    r"(?P<fence>(?:```|~~~)(?:`*+[a-z]++(?=[ \t]*+$))?[`~]*+)"
    rf"|(?P<close>[\[<(](?:/{_TAG}|{_TAG}[ _-]end|end[ _-](?:of )?{_TAG})[\]>)])"
    rf"|(?P<open>[\[<]{_TAG}(?:[ _-](?:start|begin))?[\]>])"
)
_LINE_BREAK = re.compile(
    r"\r\n?|\\n(?=\s*+(?:[(\"]|\d))|<br ?/?>|(?<=</action>)(?= ?<action>)|(?<=</step>)(?= ?<step>)"
)
_SPLIT_STEP = re.compile(r"\(\s*+([\w-]++)(?=[\w \t-]*+\n)([\w\s-]*+)\)")
_DECORATION = re.compile(
    r"\\(?:boxed|text[a-z]*+|math[a-z]++)|\\(?:begin|end)\{[a-z*]++\}(?:\{[lcr]++\})?"
    r"|</?(?:code|pre|li|ol|ul|p|b|actions?|steps?)>|[\u2705\u2713\u2714\ufe0f]"
    r"|[\\*`\"\u201c\u201d$&{}\ufeff\u200b]|'(?!\w)|(?<!\w)'"
)
_MARGIN = re.compile(r"\s*+(?:[-*+\u2022\u2013\u2014](?=\s)|<(?:li|action|step)>|#|//)?")
_BULLET = re.compile(r"[\s>#|+\[\u2022\u2013\u2014-]*+")
_NUMBER = re.compile(
    r"(?:(?:step|action)\s*+#?|\((?=\d++\)))?(\d{1,9}+(?:\.\d{1,9}+)?)(?:\s*+[.:)\]|\u2013\u2014-]|\s|$)[\s>|:-]*+"
    r"|([a-z])\)\s++"
)
_WRAPPER = re.compile(
    r"(?:\(\s*+(?:(?::[\w-]++|define|sequence|actions|steps|solution|(?:[a-z]++-)?plan)\s*+(?:[\w-]++\s*+)?)?"
    r"(?=\(|$)|\(\s*+plan\b[\w -]*+\)\s*+)++"
)
_GROUP = re.compile(r"\(\s*+(?::action\s++)?([^()]*+)\)")
_CALL = re.compile(r"(?<![\w-])([\w-]++)\(([^()]*+)\)")
_SEPARATOR = re.compile(r"(?:[\s,.)\]\u2192]|->|=>|\[[\d.]++\]|then\b|and\b|\d++[.:](?=\s*+\())*+")
_NOTE = re.compile(r"[-:#/|%(<=\u2013\u2014\u2190]")
_ELLIPSIS = re.compile(r"\(?(?:\.\.\.|\u2026|etc\b|and so on\b)")
_RULE = re.compile(r"[\s()\[\],_=|:-]*+")
_EMPTY_PLAN = re.compile(r"\(\s*+(?::?plan\s*+)?\)")
_OTHER_PLAN = re.compile(r"\b(?:alternativ|option|instead|plan \d|(?:final|revised|corrected|another) plan)")
_OPENING = re.compile(r"\(\s*+([\w-]++)")
STEP_SHAPE = re.compile(r"\(\s*+([\w-]++)(?:\s++[\w-]++){0,5}\s*+\)")
_WORD = re.compile(r"[\w-]++")
_STATEMENT = re.compile(r"\b(?:is|are|was|has|holds)\b|^\(?(?:now )?(?:it|this)\b")
_NOT_NEEDED = re.compile(r" (?:is|was) (?:not (?:needed|necessary|required)|unnecessary)\.?$")
_ONE_MORE = re.compile(r"\bthen (?:[\w-]++ )?\(")
_TERSE = re.compile(r"(?!plan|option|step)[\w-]++(?: (?:[a-z]|[a-z_-]++\d++)){1,5}")
_FILLERS = frozenset({"first", "then", "next", "now", "finally", "and", "as", "the", "block", "up", "down"})


def read_lines(instance: Instance, response: str) -> Iterator[Line]:
    actions = instance.domain.actions

    def rejoin(found: re.Match[str]) -> str:
        if found[1] not in actions:
            return found[0]
        return "\n" * found[0].count("\n") + " ".join(found[0].split())

    text = response.lower().replace("\u2010", "-").replace("\u2011", "-")
    text = _SPLIT_STEP.sub(rejoin, _LINE_BREAK.sub("\n", text))
    reader = _reader(instance.domain, frozenset(instance.objects))
    for place, line in enumerate(text.split("\n"), 1):
        if line.count("(") - line.count(")") > MAX_DEPTH:
            raise Malformed(f"line {place}: parentheses nest more than {MAX_DEPTH} deep")
        start = 0
        for mark in _MARK.finditer(line.partition(";")[0]):
            if reader.opens_step(mark[0]):
                continue
            if mark[0][0] == "[" and mark[0][1:-1] in actions:
                raise Malformed(f"line {place}: {mark[0]} could be a step or a tag")
            if before := line[start : mark.start()].strip():
                yield reader.read(place, before)
            yield Line(place, "fence" if mark["fence"] else "close" if mark["close"] else "open")
            start = mark.end()
        if not start or line[start:].strip():
            yield reader.read(place, line[start:])


class _Reader:
    """Reads one line at a time. Responses repeat the same few, so it remembers the short ones."""

    def __init__(self, domain: Domain, objects: frozenset[str]) -> None:
        self.actions, self.predicates, self.objects = domain.actions, domain.known_predicates, objects
        self._remembered = lru_cache(_REMEMBERED_LINES)(self._unplaced)

    def read(self, place: int, raw: str) -> Line:
        return Line(place, *(self._remembered if len(raw) <= _SHORT_LINE else self._unplaced)(raw)[1:])

    def _unplaced(self, raw: str) -> Line:
        return self._read(raw)._replace(margin=raw.removesuffix(_after(_MARGIN, raw)))

    def _read(self, raw: str) -> Line:
        whole = _DECORATION.sub("", raw).strip()
        text, _, comment = whole.partition(";")
        text = _after(_BULLET, text).rstrip()
        if not text and _OTHER_PLAN.search(comment):
            return Line(0, "prose", comment)
        text = _CALL.sub(self._uncall, text)
        number = None
        if (found := _NUMBER.match(text)) and not self._is_step(text.rstrip(".,]| ").split()):
            number, text = float(found[1] or ord(found[2]) - ord("a") + 1), text[found.end() :]
        if self._trails_off(text):
            return Line(0, "broken", text, number)
        if not self.opens_step(text):
            if _EMPTY_PLAN.fullmatch(text):
                return Line(0, "empty", text, number)
            text = _after(_WRAPPER, text)
        if _RULE.fullmatch(text):
            return Line(0, "blank") if number is None else Line(0, "prose", "", number)
        line = self._classify(Line(0, "prose", text, number))
        if line.kind == "steps" and self._continues(comment, line):
            return line._replace(kind="broken", text=whole)  # a comment, or a list with semicolons?
        return line

    def _classify(self, line: Line) -> Line:
        text = line.text
        groups = [(found, _words(found[1])) for found in _GROUP.finditer(text)]
        mentions = tuple(
            words for found, words in groups if self._is_step(words) and not _NOT_NEEDED.match(text, found.end())
        )
        start = next((found.start() for found, words in groups if self._looks_like_step(words)), None)
        if start is not None and (listed := self._listed(line._replace(steps=mentions), start)):
            return listed
        listing = re.sub(r",\s*+([\w-]++)", self._comma_to_arrow, text.partition("#")[0].rstrip(".,]| "))
        bare = [_words(part) for part in re.split(r"->|\u2192", listing)]
        if all(map(self._is_step, bare)):
            return line._replace(kind="steps", text="", steps=tuple(bare), bare=True)
        if self.opens_step(text):
            return line._replace(kind="broken")
        if self._resembles_step(text):
            return line._replace(kind="doubtful", steps=mentions)
        return line._replace(steps=mentions)

    def _listed(self, line: Line, start: int) -> Line | None:
        """Read `label: (step) (step) - note`. None for a sentence that only mentions a step."""
        label, numbered = line.text[:start].strip(), line.number is not None
        steps, note = self._leading_steps(line.text, start)
        in_sentence = bool(note) and not _NOTE.match(note)
        if label:
            introduces = numbered or label.rstrip("[ ").endswith((":", " is"))
            if not introduces or in_sentence or "(" in label or steps[0][0] not in self.actions:
                return None
        if self._hides_step(note, steps) or self._trails_off(note):
            return line._replace(kind="doubtful" if label else "broken")
        if in_sentence and not numbered:
            return line._replace(kind="doubtful")
        return line._replace(kind="steps", text=label, steps=steps)

    def _leading_steps(self, text: str, start: int) -> tuple[tuple[Step, ...], str]:
        steps = []
        while (found := _GROUP.match(text, start)) and self._looks_like_step(words := _words(found[1])):
            steps.append(words)
            if self._trails_off(text[found.end() : found.end() + 100].lstrip(", ")):
                return tuple(steps), "..."
            gap = _SEPARATOR.match(text, found.end())
            start = gap.end() if gap else found.end()
        return tuple(steps), text[start:]

    def _hides_step(self, note: str, steps: tuple[Step, ...]) -> bool:
        """Whether what follows the steps on their line could be one more of them."""
        for found in re.finditer(r"\(\s*+([\w-]++)([^()]*+)(\)?)", note):
            words = [found[1], *_words(found[2])]
            if (words != steps[-1] and self._is_step(words)) or (found[1] in self.actions and not found[3]):
                return True
        if _ONE_MORE.search(note):
            return True
        group = STEP_SHAPE.match(note)
        if group is None or group[1] in self.predicates:
            return False
        return not (_STATEMENT.search(group[0]) and self.actions.keys().isdisjoint(_WORD.findall(group[0])))

    def _trails_off(self, text: str) -> bool:
        if not _ELLIPSIS.match(text):
            return False
        word = _WORD.match(text.removeprefix("("))
        return word is None or word[0] not in self.actions

    def _comma_to_arrow(self, found: re.Match[str]) -> str:
        return f"->{found[1]}" if found[1] in self.actions and found[1] not in self.objects else found[0]

    def _continues(self, comment: str, line: Line) -> bool:
        """Whether a comment opens with another step, written as the line's own are."""
        first = comment.partition(";")[0].strip(" .")
        words = _words(first.strip("()"))
        return line.bare != first.startswith("(") and self._is_step(words) and words != line.steps[-1]

    def opens_step(self, text: str) -> bool:
        found = _OPENING.match(text)
        return found is not None and found[1] in self.actions

    def _uncall(self, found: re.Match[str]) -> str:
        return f"({found[1]} {found[2]})" if found[1] in self.actions else found[0]

    def _is_step(self, words: list[str]) -> bool:
        return bool(words) and words[0] in self.actions and all(word in self.objects for word in words[1:])

    def _names_objects(self, words: list[str]) -> bool:
        return bool(words) and all(word in self.objects for word in words)

    def _looks_like_step(self, words: list[str]) -> bool:
        """A declared action on anything but variables, or an unknown one on declared objects."""
        if not words or any(word[0] == "?" for word in words):
            return False
        if words[0] in self.actions:
            return True
        is_other = words[0] in self.predicates or words[0] in self.objects or words[0][0] == ":"
        return not is_other and self._names_objects(words[1:])

    def _resembles_step(self, text: str) -> bool:
        if text.endswith(":") or text.startswith("(:"):
            return False
        if text.startswith("("):
            return True
        words = [word for word in _WORD.findall(text) if word not in _FILLERS or word in self.actions]
        if (words and words[0] in self.actions) or _TERSE.fullmatch(text.rstrip(",]| ")):
            return True
        # A sentence gives an order if an object follows its verb. Otherwise "a" is most often the article.
        named = words[1:2] if text.endswith((".", "!")) or len(words) > 8 else words[1:]
        return any(word in self.objects for word in named) and ":" not in text and not _STATEMENT.search(text)


_reader = lru_cache(8)(_Reader)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _after(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text)
    return text[found.end() :] if found else text
