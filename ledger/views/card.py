"""Keeping a model card in each adapter's folder."""

from collections.abc import Iterable

from counterfoil.ledger.adapters import MODEL_CARD, adapter_folder
from counterfoil.ledger.files import replacing
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.records import Adapter
from counterfoil.ledger.views.card_text import model_card


def write_cards(ledger: Ledger, models: Iterable[str]) -> None:
    """Bring up to date the card of each of these that is an adapter with a folder in the ledger."""
    with ledger.history() as history:
        for model in (history[one] for one in dict.fromkeys(models)):
            if isinstance(model, Adapter) and (folder := adapter_folder(ledger.path, model)).is_dir():
                with replacing(folder / MODEL_CARD, "model card") as draft:
                    draft.write_bytes(model_card(history, model).encode())
