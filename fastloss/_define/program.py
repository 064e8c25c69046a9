"""From expressions to the interpreter's programs, whose format is `_kernels/loops/program.pxd`."""

import math
import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastloss._core import runtime
from fastloss._define.graph import INPUTS, Expr, Graph, Node, below, make
from fastloss._define.lowering import lowered
from fastloss._define.pieces import Pieces

_INSTRUCTION, _PROGRAM, _HEADER = map(struct.Struct, ("2hi4i4f4d", "2i", "18i"))
_PURPOSES = 6
_CACHE_BYTES = 20_000  # What the slots may take of a first-level cache, beside the arrays.
_LONGEST_STRIP, _SHORTEST_STRIP = 2048, 512
_SINGLE_RANGE = 1.2e-38, 3.4e38
_SCALED_RANGE = 1e-18, 1e18  # A result's factor is multiplied by the block's scale.

_PRODUCTS = ("product", "product_sum", "sum_product", "quotient")
# Rough nanoseconds per float32 sample, by which the driver cuts a call into tasks.
_ARITHMETIC_COST, _FUNCTION_COST, _SPECIAL_COST = 0.05, 0.4, 1.5


class Columns(NamedTuple):
    truths: int
    predictions: int
    parameters: int

    @property
    def inputs(self) -> int:
        return self.truths + 2 * self.predictions + self.parameters

    def slot(self, leaf: Node) -> int:
        return sum(self[: INPUTS.index(leaf.op)]) + leaf.column if leaf.inputs else self.inputs


class _Step(NamedTuple):
    op: str
    node: Node
    operands: Sequence[Expr]


def _steps(results: Sequence[Expr], exact: set[Node]) -> list[_Step]:
    """One for each node, but a sum or a product that is used once joins the step that uses it."""
    nodes = [node for node in below(results) if node.args]
    uses = Counter(arg.node for node in nodes for arg in node.args)
    uses.update(result.node for result in results)
    steps: dict[Node, _Step] = {}
    for node in nodes:
        step = _Step(node.op, node, node.args)
        for inner, other in (node.args, node.args[::-1]) if node.op in ("sum", "product") else ():
            first = steps.get(inner.node)
            if not first or uses[inner.node] > 1 or (inner.node in exact) != (node in exact):
                continue
            a, b = first.operands[0], first.operands[-1]
            if (node.op, first.op) == ("sum", "product"):
                step = _Step("product_sum", node, (a * inner.factor, b, other))
            elif first.op == "sum" and abs(inner.factor) == 1:
                op = "sum_of_three" if node.op == "sum" else "sum_product"
                step = _Step(op, node, (a * inner.factor, b * inner.factor, other))
            else:
                continue
            del steps[inner.node]
            break
        steps[node] = step
    return list(steps.values())


def _is_outside(factor: float, limits: tuple[float, float]) -> bool:
    return 0 < abs(factor) < limits[0] or limits[1] < abs(factor) < math.inf


class Assembler:
    """Collects the programs of one loss. They share their slots."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._module = columns, runtime.kernels("loops.program")
        self._code = bytearray()
        self._temporaries, self._needs_double = 0, False
        self.costs: dict[int, float] = {}

    def _pack(
        self, codes: tuple[int, int], target: int, operands: list[tuple[int, float]]
    ) -> bytes:
        slots, factors = zip(*operands, *[(self._columns.inputs, 0.0)] * (4 - len(operands)))  # noqa: B905
        singles: Sequence[float] = factors
        if any(_is_outside(factor, _SINGLE_RANGE) for factor in factors if factor):
            self._needs_double, singles = True, (0.0,) * 4
        return _INSTRUCTION.pack(*codes, target, *slots, *singles, *factors)

    def _pack_pieces(self, pieces: Pieces, sources: list[int], values: int, slopes: int) -> bytes:
        code = self._module.EVEN_PIECES if pieces.is_even else self._module.PIECES
        lower = zip((*sources, -1, 0, 0)[:4], (*pieces.lower, pieces.knot), strict=True)
        upper = [(0, number) for number in (*pieces.upper, pieces.slope_at_knot)]
        continued = self._pack((self._module.CONTINUED,) * 2, slopes, upper)
        return self._pack((code, code), values, list(lower)) + continued

    def add(self, results: Sequence[Expr], exact: set[Node], pieces: Pieces | None = None) -> int:
        """Returns the program's offset. `results` are lowered.

        With limits, 0 times an infinity or a NaN is 0 in every node but those in `exact`.
        """
        module, first_temporary = self._module, self._columns.inputs + 1
        steps = _steps(results, exact)
        last_use = {arg.node: step.node for step in steps for arg in step.operands}
        for result in results:
            last_use.pop(result.node, None)
        slots: dict[Node, int] = {}
        free: list[int] = []
        packed: list[bytes] = []
        used, cost = 0, 2 * _ARITHMETIC_COST

        def operand(x: Expr) -> tuple[int, float]:
            return slots[x.node] if x.node.args else self._columns.slot(x.node), x.factor

        def take_slot() -> int:
            nonlocal used
            used += not free
            return free.pop() if free else first_temporary + used - 1

        for op, node, args in steps:
            if op == "slope_of_pieces":
                continue
            operands = [operand(arg) for arg in args]
            for arg in args:
                if arg.node in slots and last_use.get(arg.node) is node:
                    free.append(slots.pop(arg.node))
            slots[node] = take_slot()
            if pieces and op == "pieces":
                slopes = slots[make("slope_of_pieces", Expr(1.0, node)).node] = take_slot()
                packed.append(
                    self._pack_pieces(pieces, [slot for slot, _ in operands], slots[node], slopes)
                )
                cost += 2 * _ARITHMETIC_COST
                continue
            code = careful = getattr(module, op.upper())
            if op in _PRODUCTS and node not in exact:
                careful = getattr(module, f"{op.upper()}_OR_ZERO")
            packed.append(self._pack((code, careful), slots[node], operands))
            is_special = code >= module.ERF or code == module.POWER
            function_cost = _SPECIAL_COST if is_special else _FUNCTION_COST
            cost += _ARITHMETIC_COST if code < module.EXP else function_cost
        instructions = sum(map(len, packed)) // _INSTRUCTION.size
        packed += [self._pack((0, 0), 0, [operand(result)]) for result in results]
        self._needs_double |= any(_is_outside(result.factor, _SCALED_RANGE) for result in results)
        offset = _HEADER.size + len(self._code)
        self._code += _PROGRAM.pack(instructions, len(results)) + b"".join(packed)
        self._temporaries = max(self._temporaries, used)
        self.costs[offset] = cost
        return offset

    def packed(self, offsets: Sequence[int]) -> bytes:
        """`offsets` has a program for each purpose, and then one for each with limits."""
        strip = _LONGEST_STRIP
        slots = self._columns.inputs + 1 + self._temporaries
        while strip > _SHORTEST_STRIP and strip * slots > _CACHE_BYTES:
            strip //= 2
        sizes = *self._columns, self._temporaries, strip, self._needs_double
        return _HEADER.pack(*sizes, *offsets) + self._code


class Table:
    """Evaluates expressions on small arrays, with no checks and no second try."""

    def __init__(self, results: Sequence[Expr], columns: Columns) -> None:
        assembler, results = Assembler(columns), lowered(list(results))
        offset = assembler.add(results, set(below(results[:1])))
        self._packed = assembler.packed([offset] * 2 * _PURPOSES)
        self._inputs, self._results = columns.inputs, len(results)

    def __call__(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """A row for each result, from a row for each truth, prediction and parameter."""
        count = inputs.shape[1]
        table = np.ones((self._inputs + self._results, -(-count // 64) * 64), inputs.dtype)
        table[: len(inputs), :count] = inputs
        runtime.kernels("loops.program").tabulate(self._packed, table)
        return table[self._inputs :, :count]


def _evaluate(constant: Expr) -> float:
    return float(Table([constant], Columns(0, 0, 0))(np.empty((0, 1)))[0, 0])


def new_graph() -> Graph:
    return Graph(_evaluate)


def apply(op: str, *arrays: NDArray[Any]) -> NDArray[Any]:
    """One operation of the interpreter, on vectors of one float type, for tests of its accuracy."""
    graph = new_graph()
    leaves = [graph.leaf("truth", column) for column in range(len(arrays))]
    return Table([make(op, *leaves)], Columns(len(arrays), 0, 0))(np.stack(arrays))[0]
