"""The errors that counterfoil raises on purpose."""


class CounterfoilError(Exception):
    """Base of every error whose message is meant for the user."""


class InvalidInput(CounterfoilError, ValueError):
    """An argument or a file is wrong, or past a stated limit. Nothing was written."""


class UnknownRecord(CounterfoilError, KeyError):
    """No record or text has this id."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would put the message in quotes


class StoreError(CounterfoilError):
    """The ledger cannot be opened or written: missing, newer, read-only, in use, or on a full disk."""


class DamagedLedger(StoreError):
    """Stored bytes are not the ones that were written."""


class ProofError(CounterfoilError):
    """A Merkle proof or a checkpoint does not hold."""


class RuleViolation(CounterfoilError):
    """A record breaks the ledger's rules. Its whole batch was refused."""

    def __init__(self, message: str, rules: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.rules = rules


def invalid(subject: str, error: Exception) -> InvalidInput:
    """msgspec's complaint about a value, with its path written as the user would write it."""
    return InvalidInput(f"{subject}: {str(error).replace('`$.', '`')}")
