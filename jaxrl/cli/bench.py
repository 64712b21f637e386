"""`jaxrl bench`."""

import json
from collections.abc import Sequence

from jaxrl.bench import Comparison, Result, compare, suite
from jaxrl.bench.plans import SuiteOptions
from jaxrl.bench.result import destination
from jaxrl.cli.flags import Parser, flag, parsed
from jaxrl.errors import UsageError


def run(arguments: Sequence[str]) -> None:
    """Times objectives and training loops, or compares two saved results."""
    parser = Parser("bench", "Time every objective's gradient step and whole training loops, on the default device.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object and nothing else.")
    parser.add_argument("--out", metavar="FILE", help="Also save the result, as JSON.")
    parser.add_argument("--compare", nargs=2, metavar=("BEFORE", "AFTER"), help="Compare two saved results instead.")
    parser.add_keywords("what to time", SuiteOptions)
    values = parser.read(arguments)
    as_json = values.pop("json", False)
    if paths := values.pop("compare", None):
        if values:
            raise UsageError(f"--compare reads two saved results and times nothing. Drop {flag(next(iter(values)))}.")
        _show(compare(*paths), as_json)
        return
    out = destination(values.pop("out")) if "out" in values else None
    result = suite(**parsed(SuiteOptions, values))
    try:
        _show(result, as_json)
    finally:  # A closed pipe must not lose the file, nor a full disk the table.
        if out:
            result.save(out)


def _show(report: Result | Comparison, as_json: bool) -> None:
    print(json.dumps(report.as_json()) if as_json else report)
