"""What each pass changed, for `explain`."""

from __future__ import annotations

import collections
import dataclasses

from minijax.lowering.hlo.graph import Computation, GraphBuilder, Instruction, Rule, parameter_p


@dataclasses.dataclass
class PassReport:
    """`changes` counts instructions by what happened to them, such as `{"removed sub": 1}`."""

    name: str
    changes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def __str__(self) -> str:
        listed = ", ".join(f"{change} ({count})" for change, count in self.changes.most_common())
        return f"{self.name}: {listed or 'no change'}"


def _census(computation: Computation) -> collections.Counter[tuple[str, int]]:
    """How many instructions there are of each opcode, at each depth of loops and branches."""
    counts: collections.Counter[tuple[str, int]] = collections.Counter()
    pending = [(computation, 0)]
    for each, depth in pending:
        counts.update(
            (x.opcode.name, depth) for x in each.instructions if x.opcode is not parameter_p
        )
        pending += [(inner, depth + 1) for x in each.instructions for inner in x.computations()]
    return counts


def compare(name: str, before: Computation, after: Computation) -> PassReport:
    old, new, report = _census(before), _census(after), PassReport(name)
    for verb, counts in (("removed", old - new), ("added", new - old)):
        for (opcode, depth), count in counts.items():
            report.changes[f"{verb} {opcode}{' inside' * bool(depth)}"] += count
    return report


def counted(rule: Rule, reports: list[PassReport]) -> Rule:
    """The rule, with a report of its own that it keeps up to date."""
    reports.append(report := PassReport(rule.__name__))

    def watched(builder: GraphBuilder, instruction: Instruction) -> Instruction | None:
        if replacement := rule(builder, instruction):
            report.changes[f"replaced {instruction.opcode}"] += 1
        return replacement

    return watched
