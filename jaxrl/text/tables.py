"""Text that is safe to print, and columns of it."""

from collections.abc import Callable, Sequence


def aligned(table: Sequence[Sequence[str]], justify: Callable[[str, int], str] = str.rjust) -> list[str]:
    """A line for each row. The first column is to the left, and `justify` pads the others."""
    table = [list(map(printable, row)) for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([row[0].ljust(first), *map(justify, row[1:], widths)]).rstrip() for row in table]


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey and an SVG file cannot hold."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)
