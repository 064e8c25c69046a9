"""From expressions to the interpreter's programs, whose format is `_kernels/loops/program.pxd`."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastloss._core import runtime
from fastloss._define import bounds
from fastloss._define.graph import INPUTS, Expr, Graph, Node, below, make
from fastloss._define.lowering import lowered
from fastloss._define.pieces import Pieces
from fastloss._define.schedule import (
    ARITHMETIC_COST,
    Branch,
    Guard,
    Step,
    guarded,
    guards,
    schedule,
)

_INSTRUCTION, _PROGRAM, _HEADER = map(struct.Struct, ("2hi4i4f4d", "2i", "18i"))
_PURPOSES = 6
# In bytes, and whole bundles. A short program waits for memory, and a long one for the choice of
# each instruction. At a power of two, its many slots would all fall in the same sets of the cache.
_SHORT_STRIP, _LONG_STRIP, _LONG_PROGRAM_COST = 2048, 4352, 3.0
_SINGLE_RANGE = 1.2e-38, 3.4e38
_SCALED_RANGE = 1e-18, 1e18  # A result's factor is multiplied by the block's scale.

_PRODUCTS = (
    "product",
    "product_sum",
    "sum_product",
    "product_of_three",
    "sum_of_products",
    "quotient",
)
_NEAR_OVERFLOW = 3e38
_OVERFLOW = 2  # Its place among the results.


class Columns(NamedTuple):
    truths: int
    predictions: int
    parameters: int

    @property
    def inputs(self) -> int:
        return self.truths + 2 * self.predictions + self.parameters

    def slot(self, leaf: Node) -> int:
        return sum(self[: INPUTS.index(leaf.op)]) + leaf.column if leaf.inputs else self.inputs


def _overflow(results: Sequence[Expr]) -> tuple[Expr, set[Node]]:
    """The sum of the denominators that can be infinite, where they matter, and their quotients."""
    quotients = [n for n in below(results) if n.op == "quotient" and n.args[1].node.args]
    zero = results[0].like(0)
    if not quotients:
        return zero, set()
    pairs = zip(quotients, bounds.intervals([n.args[1] for n in quotients]), strict=True)
    quotients = [node for node, (low, high) in pairs if not high - low < math.inf]
    sums: dict[Guard, Expr] = {}
    guard_of = guards(results)
    for guard, node in dict.fromkeys((guard_of[n], n.args[1].node) for n in quotients):
        sums[guard] = sums.get(guard, zero) + Expr(1.0, node)
    return sum((guarded(x, guard) for guard, x in sums.items()), zero), set(quotients)


def _is_outside(factor: float, limits: tuple[float, float]) -> bool:
    return 0 < abs(factor) < limits[0] or limits[1] < abs(factor) < math.inf


class _Writer:
    """Gives one program's nodes their slots, and packs its instructions.

    With limits, 0 times an infinity or a NaN is 0 in every node but those in `exact`.
    """

    def __init__(
        self,
        columns: Columns,
        results: Sequence[Expr],
        exact: set[Node],
        pieces: Pieces | None,
        checked: bool,
    ) -> None:
        self._columns, self._exact, self._pieces = columns, exact, pieces
        self._module = runtime.kernels("loops.program")
        self._free: list[int] = []
        self.temporaries, self.needs_double = 0, False
        # For finite numbers, the quotients watch their own denominators, and that sum is skipped.
        self._always, self._watched = set(below(results)), set[Node]()
        if checked:
            overflow, self._watched = _overflow(results)
            results = [*results[:_OVERFLOW], overflow, *results[_OVERFLOW:]]
        items, slots = schedule(results, exact), dict[Node, int]()
        code = self._pack_all(items, slots, {result.node for result in results})
        listed = [self._pack("sum", 0, [self._operand(result, slots)]) for result in results]
        self.packed = _PROGRAM.pack(len(code), len(results)) + b"".join(code + listed)
        self.cost = 2 * ARITHMETIC_COST + sum(item.cost for item in items)
        self.needs_double |= any(_is_outside(result.factor, _SCALED_RANGE) for result in results)

    def _pack(
        self, op: str, target: int, operands: Sequence[tuple[int, float]], with_limits: str = ""
    ) -> bytes:
        slots, factors = zip(*operands, *[(self._columns.inputs, 0.0)] * (4 - len(operands)))  # noqa: B905
        singles: Sequence[float] = factors
        if any(_is_outside(factor, _SINGLE_RANGE) for factor in factors if factor):
            self.needs_double, singles = True, (0.0,) * 4
        codes = (getattr(self._module, name.upper()) for name in (op, with_limits or op))
        return _INSTRUCTION.pack(*codes, target, *slots, *singles, *factors)

    def _operand(self, x: Expr, slots: dict[Node, int]) -> tuple[int, float]:
        return slots[x.node] if x.node in slots else self._columns.slot(x.node), x.factor

    def _take_slot(self) -> int:
        self.temporaries += not self._free
        return self._free.pop() if self._free else self._columns.inputs + self.temporaries

    def _pack_all(
        self, items: Sequence[Step | Branch], slots: dict[Node, int], kept: set[Node]
    ) -> list[bytes]:
        """`slots` gains the nodes in `kept`. Any other's slot is free after its last use."""
        last_use = {node: item for item in items for node in item.reads if node not in kept}
        code: list[bytes] = []
        for item in items:
            done = [n for n in dict.fromkeys(item.reads) if n in slots and last_use.get(n) is item]
            if isinstance(item, Branch):
                outputs = [node for node in item.writes if node in kept or node in last_use]
                code += self._pack_branch(item, slots, outputs)
                self._free += map(slots.pop, done)
            elif item.op != "slope_of_pieces":
                operands = [self._operand(x, slots) for x in item.operands]
                self._free += map(slots.pop, done)
                slots[item.node] = self._take_slot()
                code += self._pack_step(item, operands, slots)
        return code

    def _pack_step(
        self, step: Step, operands: list[tuple[int, float]], slots: dict[Node, int]
    ) -> list[bytes]:
        op, node, _ = step
        if (pieces := self._pieces) and op == "pieces":
            slopes = slots[make("slope_of_pieces", Expr(1.0, node)).node] = self._take_slot()
            sources = (*(slot for slot, _ in operands), -1, 0, 0)[:4]
            lower = list(zip(sources, (*pieces.lower, pieces.knot), strict=True))
            upper = [(0, number) for number in (*pieces.upper, pieces.slope_at_knot)]
            first = self._pack("even_pieces" if pieces.is_even else "pieces", slots[node], lower)
            return [first, self._pack("nothing", slopes, upper)]
        if op == "quotient":
            ceiling = _NEAR_OVERFLOW if node in self._watched else math.inf
            operands.append((self._columns.inputs, ceiling))
        careful = f"{op}_or_zero" if op in _PRODUCTS and node not in self._exact else op
        return [
            self._pack(op if node in self._always else "nothing", slots[node], operands, careful)
        ]

    def _pack_branch(
        self, branch: Branch, slots: dict[Node, int], outputs: list[Node]
    ) -> list[bytes]:
        flags, inner = self._take_slot(), {node: self._take_slot() for node in branch.inputs}
        body = [
            self._pack("gather", slot, [self._operand(Expr(1.0, node), slots)])
            for node, slot in inner.items()
        ]
        body += self._pack_all(branch.body, inner, {*branch.inputs, *outputs})
        for node in outputs:
            slots[node] = inner.pop(node)
            op = "scatter" if node in self._always else "nothing"
            body.append(self._pack(op, slots[node], [], "scatter"))
        self._free += [flags, *inner.values()]
        shares = branch.shares_worth_moving(len(self._always.intersection(outputs)))
        test = [self._operand(x, slots) for x in branch.flag.operands]
        head = self._pack("branch", len(body), [(flags, share) for share in shares])
        return [self._pack(branch.flag.op, flags, test), head, *body]


class Assembler:
    """Collects the programs of one loss. They share their slots."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._code = columns, bytearray()
        self._temporaries, self._needs_double = 0, False
        self.costs: dict[int, float] = {}  # By which the driver cuts a call into tasks.

    def add(
        self,
        results: Sequence[Expr],
        exact: set[Node],
        pieces: Pieces | None = None,
        *,
        checked: bool = True,
    ) -> int:
        """Returns the program's offset. `results` are lowered. If `checked`, they are the loss, the
        violation and the derivatives, and gain the overflow."""
        program = _Writer(self._columns, results, exact, pieces, checked)
        offset = _HEADER.size + len(self._code)
        self._code += program.packed
        self._temporaries = max(self._temporaries, program.temporaries)
        self._needs_double |= program.needs_double
        self.costs[offset] = program.cost
        return offset

    def packed(self, offsets: Sequence[int]) -> bytes:
        """`offsets` has a program for each purpose, and then one for each with limits."""
        strip = _LONG_STRIP if max(self.costs.values()) > _LONG_PROGRAM_COST else _SHORT_STRIP
        sizes = *self._columns, self._temporaries, strip, self._needs_double
        return _HEADER.pack(*sizes, *offsets) + self._code


class Table:
    """Evaluates expressions on small arrays, with no checks and no second try."""

    def __init__(self, results: Sequence[Expr], columns: Columns) -> None:
        assembler, results = Assembler(columns), lowered(list(results))
        offset = assembler.add(results, set(below(results[:1])), checked=False)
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
