"""The rows of a sweep's CSV, and what they say of each section."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import median

# The target, for each section.
SHARE_WITHIN_BUDGET = 0.9
MOST_BUDGETS = 1.5


@dataclass(frozen=True)
class Result:
    """One case with one library. Times are microseconds a call."""

    section: str
    case: str
    us: float
    limit: float
    budget: float
    same: str = ""  # as the CPU's bytes: "True", "False", or empty if they were not compared
    shapes: str = "default"
    library: str = ""
    variants: str = ""  # of its launches, in order

    @property
    def budgets(self) -> float:
        return self.us / self.budget

    @property
    def limits(self) -> float:
        return self.us / self.limit


COLUMNS = [field.name for field in fields(Result)]


def read(path: Path) -> list[Result]:
    """A file that names no library gives its own name."""
    with path.open(newline="") as file:
        rows = [{"library": path.stem} | row for row in csv.DictReader(file)]
    return [Result(**row | {time: float(row[time]) for time in ("us", "limit", "budget")}) for row in rows]


def grouped(results: Iterable[Result], column: str) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(getattr(result, column), []).append(result)
    return groups


def within_budget(results: Sequence[Result]) -> str:
    return f"{sum(result.budgets <= 1 for result in results)} of {len(results)}"


def meets_target(results: Sequence[Result]) -> bool:
    budgets = [result.budgets for result in results]
    return (
        sum(own <= 1 for own in budgets) >= SHARE_WITHIN_BUDGET * len(budgets)
        and max(budgets) <= MOST_BUDGETS
    )


def table(results: Sequence[Result]) -> str:
    """In Markdown, with a row for each section and library."""
    lines = [
        "| Section | Library | Within budget | Worst, in budgets | Median, in limits | Target |",
        "|---|---|--:|--:|--:|---|",
    ]
    for section, of_section in grouped(results, "section").items():
        for library, own in grouped(of_section, "library").items():
            worst, middle = max(r.budgets for r in own), median(r.limits for r in own)
            verdict = "met" if meets_target(own) else "missed"
            lines.append(
                f"| {section} | {library} | {within_budget(own)} | {worst:.2f} | {middle:.2f} | {verdict} |"
            )
    return "\n".join(lines)


def tables(results: Sequence[Result]) -> str:
    return "\n\n".join(f"Shapes: {name}\n\n{table(own)}" for name, own in grouped(results, "shapes").items())
