"""The figures, as Markdown."""

from .bench import Bench, Measure

HEADINGS: dict[Measure, str] = {
    "seconds": "seconds",
    "processor": "processor seconds",
    "mib": "MiB",
    "requests": "requests",
}
# Wall time is left out of the ranking, since much of it is the control plane's.
RANKED: list[Measure] = ["processor", "mib", "requests"]
Sizes = tuple[int, int]


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [headings, *rows]]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(headings) - 1), *lines[1:]])


def figure(bench: Bench, name: str, measure: Measure) -> str:
    value = bench.median(name, measure)
    return f"{value:,.0f}" if measure in ["mib", "requests"] or value >= 100 else f"{value:.3g}"


def comparison(bench: Bench) -> str:
    rows = []
    for name, samples in bench.samples.items():
        seconds = [each.seconds for each in samples]
        first, *others = (figure(bench, name, measure) for measure in HEADINGS)
        rows.append([name, first, f"{min(seconds):.3g} to {max(seconds):.3g}", *others])
    first, *others = HEADINGS.values()
    parts = [table(["work", first, "least to most", *others], rows)]
    ratios = [
        [
            f"{HEADINGS[measure]} of {ours}, over {theirs}",
            f"{bench.median(ours, measure) / bench.median(theirs, measure):.2f}",
        ]
        for ours, theirs, measure in bench.ratios
    ]
    if ratios:
        parts.append(table(["comparison", "ratio"], ratios))
    return "\n\n".join(parts + bench.notes)


def at_size(work: str, size: int) -> str:
    return f"{work} at {size:,}"


def growth(bench: Bench, works: dict[str, Sizes]) -> str:
    """One row for each work, with the worst growth first."""
    ranked = []
    for work, sizes in works.items():
        names = [at_size(work, size) for size in sizes]
        row, factors = [work, " → ".join(f"{size:,}" for size in sizes)], {}
        for measure in HEADINGS:
            few, many = (bench.median(name, measure) for name in names)
            factors[measure] = many / few if few else max(many, 1)
            row.append(" → ".join(figure(bench, name, measure) for name in names))
            row.append(f"{factors[measure]:.1f}")
        ranked.append((max(factors[measure] for measure in RANKED), row))
    headings = ["work", "size", *(each for name in HEADINGS.values() for each in [name, "×"])]
    return table(headings, [row for _, row in sorted(ranked, reverse=True)])
