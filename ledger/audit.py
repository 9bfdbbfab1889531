"""The result of an audit."""

from collections.abc import Iterable

import msgspec

from counterfoil.ledger.views.blocks import counted
from counterfoil.ledger.views.display import Displayed, View

_SHOWN = 20


class Finding(msgspec.Struct, frozen=True):
    check: str
    """A rule's name, or storage, bytes, chain, index, tree, checkpoint, replay or adapter-files."""
    message: str
    position: int | None = None
    record: str | None = None

    def __str__(self) -> str:
        where = "" if self.position is None else f" record {self.position} ({(self.record or 'gone')[:12]})"
        return f"[{self.check}]{where}: {self.message}"


class Audit(msgspec.Struct, Displayed, frozen=True):
    records: int = 0
    head: str = ""
    replayed: int = 0
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    tainted: tuple[str, ...] = ()
    """Revoked records and all that derives from them. A ledger that says so is still sound."""
    checkpointed: int = 0
    """How many of the records a checkpoint with a good signature covers."""

    @classmethod
    def of_damage(cls, faults: Iterable[str]) -> "Audit":
        unchecked = ("the records, which cannot be read safely from a damaged file",)
        return cls(findings=tuple(Finding("storage", fault) for fault in faults), unchecked=unchecked)

    @property
    def ok(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        return self.text(_SHOWN)

    def _view(self) -> View:
        from counterfoil.ledger.views.audits import audit_view

        return audit_view(self)

    def text(self, limit: int | None = None) -> str:
        """The result in words, with every finding or the first `limit`."""
        from counterfoil.ledger.views.terminal import printable

        verdict = "ok" if self.ok else counted(len(self.findings), "finding")
        shown = self.findings[:limit]
        lines = [f"audit: {verdict}; {counted(self.records, 'record')}, {counted(self.replayed, 'receipt')} replayed"]
        lines += [f"  {finding}" for finding in shown]
        if len(shown) < len(self.findings):
            lines.append(f"  and {len(self.findings) - len(shown):,} more")
        if self.checkpointed:
            lines.append(f"  covered by the signed checkpoint: {counted(self.checkpointed, 'record')}")
        if self.tainted:
            lines.append(f"  tainted by a revocation: {counted(len(self.tainted), 'record')}")
        lines += [f"  not checked: {gap}" for gap in self.unchecked]
        # A finding can quote a forged record, whose line breaks must not pass for lines of ours.
        return "\n".join(printable(line).replace("\n", "\\n") for line in lines)
