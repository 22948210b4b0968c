"""Which implementation a call would use, and why not the others."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nbdnn.dispatch.registry import Search


@dataclass(frozen=True, repr=False)
class Explanation:
    """`accepted` gives each implementation's estimated cycles, and `skipped` each one's reason."""

    problem: str
    target: str
    threads: int
    implementation: str
    scratch_bytes: int
    accepted: dict[str, float]
    skipped: dict[str, str]
    search: Search | None = field(default=None, compare=False)  # for `nbdnn.tools`

    @classmethod
    def of(cls, search: Search) -> Explanation:
        best = search.best
        return cls(
            problem=str(best.desc),
            target=best.engine.target.name,
            threads=best.schedule.threads,
            implementation=best.full_name,
            scratch_bytes=best.scratch_bytes,
            accepted={pd.full_name: pd.cycles for pd in search.accepted},
            skipped=dict(search.skipped),
            search=search,
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"search": None}  # Its plans belong to this process and CPU.

    def _heading(self) -> str:
        setting = f"target {self.target}, threads {self.threads}, scratch {self.scratch_bytes:,} B"
        return f"{self.problem}\n{setting}"

    def _verdicts(self) -> dict[str, str]:
        return {
            name: "last resort" if cycles == float("inf") else f"about {cycles:,.0f} cycles"
            for name, cycles in self.accepted.items()
        } | {name: f"skips: {reason}" for name, reason in self.skipped.items()}

    def __repr__(self) -> str:
        verdicts = self._verdicts()
        width = max(map(len, verdicts))
        rows = (
            f"{'*' if name == self.implementation else ' '} {name:{width}}  {verdict}"
            for name, verdict in verdicts.items()
        )
        return "\n".join((self._heading(), *rows))

    def _repr_html_(self) -> str:
        from nbdnn.layouts.display import html_table

        verdicts = self._verdicts()
        chosen = [*verdicts].index(self.implementation)
        return html_table(
            self._heading(), ("implementation", "verdict"), verdicts.items(), [chosen]
        )
