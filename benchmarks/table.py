"""The results as a Markdown table."""

from collections.abc import Iterable

from benchmarks.results import Result, Series


def as_table(results: Iterable[Result]) -> str:
    lines = ["| work | measured | baseline | ratio | goal | |", "|---|---|---|---|---|---|"]
    for result in results:
        cells = (
            result.work,
            _spread(result.measured),
            _spread(result.baseline) if result.baseline else "",
            "" if result.ratio is None else f"{result.ratio:.2f}",
            result.goal,
            "met" if result.is_met else "**missed**",
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _spread(series: Series) -> str:
    """The median, then the least and the most, then the number of rounds."""
    scale, unit = (1000, "ms") if series.unit == "s" and series.median < 1 else (1, series.unit)
    middle, least, most = (
        _number(scale * x) for x in (series.median, min(series.values), max(series.values))
    )
    return f"{series.label}: {middle} {unit} ({least} to {most}, n={len(series.values)})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
