"""Rules 2 and 3 for targets: each cites its receipt, and the frozen selector chose it."""

from collections.abc import Iterator

from counterfoil.ledger.ballot import ballot, read_pick
from counterfoil.ledger.cases import members
from counterfoil.ledger.history import History
from counterfoil.ledger.records import Admission, Candidate, Case, Choice, Protocol, Receipt, TargetSet
from counterfoil.ledger.selection import admission_of, choice_for, contest, picks_on, pools, seal
from counterfoil.ledger.settings import Selector

_OUTCOMES = {"target": ("accepted",), "negative": ("rejected",), "control": ("accepted", "rejected")}


def frozen_selector(history: History, record: Admission | Choice | TargetSet) -> tuple[Protocol, Selector]:
    protocol = history.get(Protocol, record.protocol)
    return protocol, next(selector for selector in protocol.selectors if selector.name == record.selector)


def receipt_fits(history: History, receipt: Receipt) -> Iterator[str]:
    candidate = history.get(Candidate, receipt.candidate)
    if candidate.prompt != history.get(Case, receipt.case).prompt:
        yield f"{candidate} answers another case's prompt"
    if (receipt.output is not None) != (receipt.outcome in ("accepted", "rejected")):
        yield "a receipt holds a parsed output exactly when it accepts or rejects"
    if candidate.finish == "reasoning" and receipt.outcome != "malformed":
        yield "a response that was cut off inside its reasoning is malformed"


def has_receipt(history: History, admission: Admission) -> Iterator[str]:
    protocol, selector = frozen_selector(history, admission)
    receipt = history.get(Receipt, admission.receipt)
    way_out = "have the ledger verify this candidate under the protocol's task"
    if receipt.candidate != admission.candidate or receipt.case != admission.case:
        yield f"{receipt} is for another candidate or case; {way_out}"
    elif receipt.contract != protocol.contract or admission.contract != protocol.contract:
        yield f"{receipt} or the admission is under another contract version than the protocol's; {way_out}"
    elif receipt.verifier != protocol.verifier:
        yield f"{receipt} is from another verifier than the protocol pins; {way_out}"
    elif receipt.outcome not in _OUTCOMES[admission.use]:
        yield f"{receipt} says {receipt.outcome}, and a {admission.use} needs {' or '.join(_OUTCOMES[admission.use])}"
    elif admission.output != admission_of(history, protocol, selector.name, receipt).output:
        yield f"the text is not the {protocol.target} that {receipt} is for"
    if (admission.use == "control") != (selector.method != "verifier"):
        yield "a control is admitted by a selector that the protocol declares as one, and by no other"
    if admission.use == "negative" and not selector.negatives:
        yield f"selector {selector.name!r} declares no negatives"


def selected(history: History, admission: Admission) -> Iterator[str]:
    protocol, selector = frozen_selector(history, admission)
    if admission.case not in members(history, protocol.harvest):
        yield "only the protocol's harvest cases give targets"
        return
    chosen = picks_on(history, protocol, selector, history.get(Case, admission.case))
    if (admission.candidate, admission.use, admission.choice) in chosen:
        return
    if chosen:
        attempts = ", ".join(str(history.get(Candidate, candidate).attempt) for candidate, _, _ in chosen)
        yield f"selector {selector.name!r} takes attempt {attempts} of this case, and no other; admit with `harvest()`"
    else:
        yield (
            f"selector {selector.name!r} takes nothing from this case: it needs a pass from its own sources, "
            "within the budget, with every earlier attempt settled"
        )


def holds_the_selection(history: History, targets: TargetSet) -> Iterator[str]:
    expected, _ = seal(history, *frozen_selector(history, targets))
    if (targets.admissions, targets.inherits) != (expected.admissions, expected.inherits):
        yield "a target set holds all that its selector takes and its protocol inherits; seal with `harvest()`"


def blinded_choice(history: History, choice: Choice) -> Iterator[str]:
    protocol, selector = frozen_selector(history, choice)
    options = tuple(history.get(Receipt, option) for option in choice.options)
    case = history.get(Case, options[0].case)
    if selector.method != "model" or choice.model != protocol.recipient:
        yield "only the recipient chooses, and only for a model selector"
    elif case.id not in members(history, protocol.harvest):
        yield "a choice is made only on the protocol's harvest cases"
    elif options not in [contest(protocol, pool) for pool in pools(history, protocol, selector, case)]:
        yield "the options are not the case's frozen pool in its shuffled order"
    elif earlier := choice_for(history, protocol, selector, choice.options):
        yield f"{earlier} already decides this case"
    elif history.text(choice.prompt) != ballot(history, case, options):
        yield "the prompt is not the blinded ballot"
    elif choice.picked != read_pick(history.text(choice.response), len(options)):
        yield "the pick is not the one that the response names"
