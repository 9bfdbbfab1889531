"""Rules 8 and 9 for a release: all is chosen and measured before the sealed cases open, and they are independent."""

import json
from collections.abc import Iterator

from counterfoil.ledger.cases import as_text, cases_of
from counterfoil.ledger.history import History
from counterfoil.ledger.records import Adapter, Opening, Protocol
from counterfoil.ledger.release import panel_scores, winner
from counterfoil.ledger.settings import Arm


def panels_of(history: History, protocol: Protocol) -> list[Protocol]:
    cited = (panel for gate in protocol.gates if gate.release for panel in gate.release.panels)
    return [history.get(Protocol, panel) for panel in dict.fromkeys(cited)]


def _choosing(protocol: Protocol) -> dict[str, Arm]:
    """The arms that pick among their checkpoints, by name."""
    return {arm.name: arm for arm in protocol.arms if arm.training and arm.training.recipe.checkpoints}


def chosen_beforehand(history: History, protocol: Protocol, opening: Opening) -> Iterator[str]:
    declared = _choosing(protocol)
    for entrant in opening.arms:
        if entrant.name in declared and isinstance(adapter := history[entrant.model], Adapter):
            best = winner(history, protocol, declared[entrant.name], adapter)
            if best is None:
                yield f"not every checkpoint of arm {entrant.name!r} has met the validation cases; `run()` sees to it"
            elif best != adapter:
                yield f"validation chose {best} for arm {entrant.name!r}, and no other checkpoint may play it"
    for gate in protocol.gates:
        if not all(all(scores) for _, scores in panel_scores(history, gate, opening)):
            yield f"the arms of gate {gate.name!r} meet its retention panels first; `run()` sees to it"


def release_out_of_reach(history: History, protocol: Protocol) -> Iterator[str]:
    choosing = list(_choosing(protocol))
    if choosing and not protocol.validation:
        yield f"arm {choosing[0]!r} picks among its checkpoints, and there are no validation cases to pick on"
    if not all(panel.validation for panel in panels_of(history, protocol)):
        yield "a gate names a retention panel that has no validation cases"
    for field in sorted({gate.release.one_per for gate in protocol.gates if gate.release and gate.release.one_per}):
        rows = [json.loads(history.text(case.public)) for case in cases_of(history, protocol.sealed)]
        units = len({as_text(row[field]) for row in rows if field in row})
        if units < len(rows):
            yield f"a gate takes one sealed case per public `{field}`, and {len(rows)} cases have {units} distinct ones"
