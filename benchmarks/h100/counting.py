"""Counts what one call of a compiled program launches, from the text of its optimized HLO."""

import re
from collections import Counter

_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_NO_KERNEL |= {"after-all", "add-dependency", "partition-id", "replica-id"}
_NAME = r"%([\w.-]+)"


def launches(text: str) -> dict[str, int]:
    """The `kernels`, and the `waiting_loops`, whose length is not known until they run.

    A loop's body counts once for each turn, or once if it is such a loop. Of a conditional, the branch with the most
    kernels counts. A copy is a kernel, and an operation that is started and later awaited is one.
    """
    bodies = dict(re.findall(rf"(?ms)^(?:ENTRY )?{_NAME} \([^\n]*\{{\n(.*?)^\}}", text))

    def within(name: str) -> Counter:
        return sum(map(count, bodies[name].splitlines()), Counter())

    def called(attribute: str, line: str) -> list[Counter]:
        values = " ".join(re.findall(rf"\b{attribute}=(\{{.*?\}}|\S+)", line))
        return [within(name) for name in re.findall(_NAME, values)]

    def count(line: str) -> Counter:
        operation = re.search(r" ([a-z][a-z-]*)\(", line.partition(" = ")[2])[1]
        if operation == "while":
            if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
                return Counter({name: int(known[1]) * n for name, n in called("body", line)[0].items()})
            return sum(called("(?:body|condition)", line), Counter(waiting_loops=1))
        if operation == "conditional":
            branches = called("(?:branch|true|false)_computations?", line)
            return max(branches, key=lambda counts: counts["kernels"])
        if operation == "call":
            return called("to_apply", line)[0]
        return Counter(kernels=int(operation not in _NO_KERNEL and not operation.endswith("-done")))

    total = within(re.search(rf"(?m)^ENTRY {_NAME}", text)[1])
    return {name: total[name] for name in ("kernels", "waiting_loops")}
