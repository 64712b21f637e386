"""Numbers and columns as text."""

from collections.abc import Iterator, Sequence


def aligned(table: Sequence[Sequence[str]]) -> Iterator[str]:
    """A line for each row, with the first column to the left and the others to the right."""
    table = [list(map(printable, row)) for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table)


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def three_figures(x: float) -> str:
    """Such as `0.25` or `1,230,000`."""
    rounded = float(f"{x:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def duration(seconds: float) -> str:
    """Such as `1.25 ms`."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{three_figures(scale * seconds)} {unit}"
