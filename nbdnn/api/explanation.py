"""Which implementation a call would use, and why not the others."""

from __future__ import annotations

from dataclasses import dataclass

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
        )

    def __repr__(self) -> str:
        verdicts = {
            name: "last resort" if cycles == float("inf") else f"about {cycles:,.0f} cycles"
            for name, cycles in self.accepted.items()
        } | {name: f"skips: {reason}" for name, reason in self.skipped.items()}
        width = max(map(len, verdicts))
        rows = (
            f"{'*' if name == self.implementation else ' '} {name:{width}}  {verdict}"
            for name, verdict in verdicts.items()
        )
        setting = f"target {self.target}, threads {self.threads}, scratch {self.scratch_bytes:,} B"
        return "\n".join((self.problem, setting, *rows))
