"""The work that the storage rows share: attempts of 1.4 KB, eight a case, and recording them in a ledger."""

import random
from itertools import islice
from pydoc_data.topics import topics
from typing import NamedTuple

from counterfoil.ledger import Candidate, Contract, Ledger, Model, Partition, Protocol, Source, Verdict, Verifier
from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.cases import as_text, make_case
from counterfoil.ledger.selection import seal
from counterfoil.ledger.slots import Series

BATCH, PER_CASE, TEXT_BYTES = 1000, 8, 1400
PROSE = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore").decode()


class Attempt(NamedTuple):
    case: int
    attempt: int
    response: str


def question(case):
    return {"question": f"What is {case} doubled?", "answer": str(2 * case)}


def response(draw, answer):
    """A stretch of Python's reference manual, made distinct, and then the answer."""
    start = draw.randrange(len(PROSE) - TEXT_BYTES)
    ending = f" [{draw.getrandbits(48):012x}]\n{answer}"
    return PROSE[start : start + TEXT_BYTES - len(ending)] + ending


def batches(cases, seed):
    """Lists of 1,000 attempts on a range of cases. A case's last attempt alone is right."""
    draw = random.Random(seed)
    made = (
        Attempt(case, attempt, response(draw, 2 * case + (attempt < PER_CASE - 1)))
        for case in cases
        for attempt in range(PER_CASE)
    )
    return iter(lambda: list(islice(made, BATCH)), [])


class LastLine:
    """The verifier that every side runs."""

    contract = Contract(name="doubling", version="1")
    verifier = Verifier(name="last line", version="1", pin="1")

    @staticmethod
    def judge(case, response):
        answer = response[response.rindex("\n") + 1 :]
        return Verdict("accepted" if answer == case["answer"] else "rejected", answer)


class Recorder:
    """One protocol over a range of cases, in a new ledger or one that has others."""

    def __init__(self, folder, cases):
        self.ledger, self.cases, self.model = Ledger(folder), {}, Model(name="model", weights=text_id("weights"))
        texts = []
        for number in cases:
            row = question(number)
            prompt = as_text([{"role": "user", "content": row["question"]}])
            self.cases[number], cited = make_case(prompt, {"question": row["question"]}, {"answer": row["answer"]})
            texts += cited
        partition = Partition(role="harvest", cases=tuple(case.id for case in self.cases.values()))
        self.protocol = Protocol(
            contract=LastLine.contract.id,
            verifier=LastLine.verifier.id,
            recipient=self.model.id,
            harvest=partition.id,
            sources=(Source(attempts=PER_CASE),),
        )
        frozen = (LastLine.contract, LastLine.verifier, self.model, *self.cases.values(), partition, self.protocol)
        self.ledger.append(*frozen, texts=texts)

    def record(self, batch):
        """Two durable commits, as in a harvest: the samples, then their receipts. Returns how many passed."""
        protocol, (source,) = self.protocol, self.protocol.sources
        series = {one: Series.of_source(protocol, source, self.cases[one]) for one in {one.case for one in batch}}
        candidates = [
            Candidate(
                protocol=protocol.id,
                case=self.cases[case].id,
                model=protocol.recipient,
                prompt=self.cases[case].prompt,
                sampling=source.sampling,
                attempt=attempt,
                seed=series[case].seed(attempt),
                response=text_id(response),
                completion_tokens=350,
            )
            for case, attempt, response in batch
        ]
        self.ledger.append(*candidates, texts=[one.response for one in batch])
        return sum(receipt.outcome == "accepted" for receipt in self.ledger.verify(LastLine, candidates))

    def admit(self):
        """Make each case's pass a target. Returns the ids of the targets and of the cases."""
        with self.ledger.history() as history:
            _, admissions = seal(history, self.protocol, self.protocol.selectors[0])
        self.ledger.append(*admissions)
        return [one.id for one in admissions], [one.case for one in admissions]

    def close(self):
        self.ledger.close()
