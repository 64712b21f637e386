"""Joins equations into the groups that become kernels.

A group is connected elementwise arithmetic on one shape, with at most one product at its head. A dense layer with its
bias and activation is one, and so is Adam's update of one array.

Each equation has a depth: the most steps on any path to a result that could not be taken inside a group. Only
equations of one depth are joined. A path that leaves a group loses depth, so it can never come back to it.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Literal, Var

from jaxrl.cpu import work
from jaxrl.cpu.kernels import tiling
from jaxrl.cpu.kernels.arithmetic import operation_of
from jaxrl.cpu.kernels.inlining import Inlined, type_of
from jaxrl.cpu.kernels.machine import Machine
from jaxrl.cpu.kernels.nest import Nest, Step
from jaxrl.cpu.kernels.products import Product, product_of
from jaxrl.cpu.kernels.views import View, Views

_LARGE = 2**12
_SHORT_SUM = 32
"""XLA fuses a sum of this many with its neighbors. It splits a longer one into several kernels."""
_LONG_SUM = 2**17
"""Beyond this, XLA's tree of sums is more exact than a kernel's two levels."""


@dataclasses.dataclass(eq=False)
class Node:
    """An equation that is no view. It has an `operation`, has a `product`, or stays with XLA."""

    equation: JaxprEqn
    operands: list[View]
    operation: str | None = None
    product: Product | None = None
    depth: int = 0
    group: list["Node"] = dataclasses.field(default_factory=list)

    @property
    def result(self) -> Any:
        return self.equation.outvars[0]

    def joins(self, operand: View) -> bool:
        """Whether it can take this operand from registers."""
        return self.operation is not None and operand.is_whole()


@dataclasses.dataclass
class Kernel:
    """A group as one call. `in_place` maps the positions of operands to those of the results that overwrite them."""

    nest: Nest
    operands: list[Any]
    results: list[Any]
    in_place: dict[int, int]


class Groups:
    """Those of one jaxpr. `is_heavy` says whether it has a product that is large enough to gain from a kernel."""

    def __init__(self, program: Inlined, machine: Machine) -> None:
        self._program, self._views, self._machine, self.is_heavy = program, Views(), machine, False
        self._nodes = list(self._classified())
        self._results = {x for x in (self._views.of(x).base for x in program.results) if isinstance(x, Var)}
        self._readers: dict[Var, list[tuple[Node, View]]] = collections.defaultdict(list)
        self._join()

    def kernels(self) -> Iterator[Kernel]:
        """Arithmetic alone is taken if it is large, or updates several arrays, for which XLA makes a loop each."""
        groups: dict[int, list[Node]] = collections.defaultdict(list)
        for node in self._nodes:
            if node.group:
                groups[id(node.group)].append(node)
        for group in groups.values():
            stored = [node.result for node in group if self._is_read_outside(node)]
            has_product, is_update = any(node.product for node in group), len(self._results.intersection(stored)) > 1
            feeds_kernels = all(x.group for y in stored for x, _ in self._readers[y])
            if has_product or is_update or (stored[0].aval.size >= _LARGE and (len(group) > 1 or feeds_kernels)):
                kernel = self._kernel(group, stored)
                if has_product or tiling.is_efficient(kernel.nest, self._machine.lanes):
                    yield kernel

    def _classified(self) -> Iterator[Node]:
        program, views = self._program, self._views
        read = [*program.results, *(x for equation in program.equations for x in equation.invars)]
        uses = collections.Counter(x for x in read if isinstance(x, Var))
        transposes = {
            x.invars[0]: x
            for x in program.equations
            if x.primitive.name == "transpose" and isinstance(x.invars[0], Var)
        }
        absorbed, read_once = set(), {x: maker for x, maker in program.makers.items() if uses[x] == 1}
        equation: Any
        for equation in program.equations:
            if id(equation) in absorbed or views.add(equation):
                continue
            operands = [views.of(x) for x in equation.invars]
            is_readable = all(isinstance(x.base, Var) or _is_number(x) for x in operands)
            if is_readable and (operation := operation_of(equation)):
                shape = equation.outvars[0].aval.shape
                yield Node(equation, [x.along(shape, range(len(shape))) for x in operands], operation)
            elif (product := product_of(equation, views, read_once)) and self._accepts(equation, product):
                if equation.outvars[0] in read_once and equation.outvars[0] in transposes:
                    equation = transposes[equation.outvars[0]]
                    product = product.transposed(equation.params["permutation"])
                    absorbed.add(id(equation))
                yield Node(equation, [product.a, product.b], product=product)
            else:
                yield Node(equation, operands)

    def _accepts(self, equation: JaxprEqn, product: Product) -> bool:
        nest = product.nest().merged()
        is_trivial = math.prod(nest.summed) <= _SHORT_SUM and math.prod(nest.sizes) < _LARGE
        is_possible = self._machine.has_bfloat16 or not nest.bfloat16
        loses_digits = equation.primitive.name == "reduce_sum" and math.prod(nest.summed) > _LONG_SUM
        accepted = (
            is_possible and not loses_digits and not is_trivial and tiling.is_efficient(nest, self._machine.lanes)
        )
        self.is_heavy |= accepted and work.is_heavy(equation)
        return accepted

    def _join(self) -> None:
        last_effect = 0
        for node in reversed(self._nodes):
            readers = [reader for x in node.equation.outvars for reader in self._readers.get(x, ())]
            if not (readers or node.equation.effects or self._results.intersection(node.equation.outvars)):
                continue
            is_ours = bool(node.operation or node.product)
            node.depth = max((x.depth + (not (is_ours and x.joins(view))) for x, view in readers), default=0)
            if node.equation.effects:  # They keep their order.
                node.depth = last_effect = max(node.depth, last_effect + 1)
            for operand in node.operands:
                if isinstance(operand.base, Var):
                    self._readers[operand.base].append((node, operand))
            if is_ours:
                joined = list({y: None for x, _ in readers if x.depth == node.depth for y in x.group})
                group = [node, *joined] if self._may_join(node, joined) else [node]
                for member in group:
                    member.group = group

    def _may_join(self, node: Node, others: list[Node]) -> bool:
        """An update of several arrays takes no product, so that it can overwrite them."""
        products = sum(x.product is not None for x in [node, *others])
        return products == 0 or (products == 1 and sum(x.result in self._results for x in others) < 2)

    def _is_read_outside(self, node: Node) -> bool:
        return node.result in self._results or any(x.group is not node.group for x, _ in self._readers[node.result])

    def _kernel(self, group: list[Node], stored: list[Any]) -> Kernel:
        heads, body = [x for x in group if x.product], [x for x in group if x.operation]
        own = {node.result for node in group}
        read = [x.squeezed() for node in body for x in node.operands if not _is_number(x)]
        inputs = list({x: None for x in read if x.base not in own})
        positions: dict[Any, int] = {x: i for i, x in enumerate([*(node.result for node in heads), *inputs])}
        steps: list[Step] = []

        def added(step: Step) -> int:
            steps.append(step)
            return len(heads) + len(inputs) + len(steps) - 1

        def position(x: View) -> int:
            if _is_number(x):
                return added(Step("constant", (float(x.base.val).hex(),)))
            return positions[x.base if x.base in own else x.squeezed()]

        for node in body:
            positions[node.result] = added(Step(str(node.operation), tuple(map(position, node.operands))))
        nest = heads[0].product.nest() if heads and heads[0].product else Nest(body[0].operands[0].squeezed().shape)
        accesses, outputs = tuple(x.access() for x in inputs), tuple(positions[x] for x in stored)
        nest = nest._replace(inputs=accesses, steps=tuple(steps), outputs=outputs).merged()
        operands = [x.base for x in (*(x for node in heads for x in node.operands), *inputs)]
        return Kernel(nest, operands, stored, {} if heads else self._in_place(body, inputs, stored))

    def _in_place(self, body: list[Node], inputs: Sequence[View], stored: list[Any]) -> dict[int, int]:
        """Each result of the jaxpr overwrites an argument that it came from. Otherwise a loop would copy its carry."""
        size = stored[0].aval.size
        if not all(x.is_whole() or x.base.aval.size < size for x in inputs):
            return {}  # XLA may find two operands equal, and so give one buffer to be read in two orders.
        sources = {x.base: [i] for i, x in enumerate(inputs) if x.is_whole() and x.base not in self._program.makers}
        pairs: dict[int, int] = {}
        for node in body:
            bases = [x.base for x in node.operands if isinstance(x.base, Var)]
            sources[node.result] = list({i: None for x in bases for i in sources.get(x, ())})
            free = [
                i for i in sources[node.result] if i not in pairs and type_of(inputs[i].base) == type_of(node.result)
            ]
            if node.result in self._results and free:
                pairs[free[0]] = stored.index(node.result)
        return pairs


def _is_number(x: View) -> bool:
    return isinstance(x.base, Literal) and type_of(x.base) == ((), "float32")
