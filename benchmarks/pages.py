"""Writes results into the manual."""

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown."""
    return "\n".join(map(row, [heading, ["---"] * len(heading), *rows]))


def spread(values: Sequence[float], digits: int, unit: str = "") -> str:
    """The median, and in brackets the least and the greatest."""
    return f"{statistics.median(values):.{digits}f}{unit} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def filled(text: str, sections: dict[str, str]) -> str:
    """`text`, with each section between `<!-- name -->` and the next `<!-- end -->`."""
    for name, section in sections.items():
        marked = f"<!-- {name} -->\n\n{section}\n\n<!-- end -->"
        text = re.sub(rf"(?s)<!-- {name} -->.*?<!-- end -->", marked.replace("\\", r"\\"), text)
    return text


def rewrite(page: Path, sections: dict[str, str]) -> None:
    page.write_text(filled(page.read_text("utf-8"), sections), "utf-8")
