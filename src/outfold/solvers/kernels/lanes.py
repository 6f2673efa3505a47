"""A short vector of doubles for compiled kernels, with a lane for each fit.

The compiler vectorises loops over rows, but a factor's coefficient is a lookup, which defeats it.
With the fits' coefficients side by side, one lookup serves all fits. The lanes come in vectors,
which LLVM maps onto whatever vector units the processor has.
"""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from outfold.base.arrays import Matrix

MOST_LANES = 12  # The fits in one pass: enough for ten folds and the fit to all rows.
_VECTORS = {width: ir.VectorType(ir.DoubleType(), width) for width in (4, 8)}


class Lanes(types.Type):  # type: ignore[misc]
    """The compiler's type for ``width`` doubles, a multiple of four, as vectors of 8 or 4."""

    def __init__(self, width: int) -> None:
        self.width, self.starts = width, range(0, width, 8)
        self.vectors = [_VECTORS[min(width - start, 8)] for start in self.starts]
        self.layout = ir.LiteralStructType(self.vectors)
        super().__init__(f"Lanes({width})")

    def join(self, builder: Any, vector_at: Callable[[int], Any]) -> Any:
        """Emit a value from its vectors."""
        value = self.layout(ir.Undefined)
        for index in range(len(self.vectors)):
            value = builder.insert_value(value, vector_at(index), index)
        return value

    def vector(self, builder: Any, value: Any, index: int) -> Any:
        """Emit one vector of a value, which may be a plain number."""
        if value.type == self.layout:
            return builder.extract_value(value, index)
        kind, position = self.vectors[index], ir.IntType(32)
        first = builder.insert_element(kind(ir.Undefined), value, position(0))
        return builder.shuffle_vector(first, first, ir.VectorType(position, kind.count)(None))


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.layout)


register_model(Lanes)(_Model)


def _addresses(context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes) -> list[Any]:
    data, row = context.make_array(signature.args[0])(context, builder, values[0]).data, values[1]
    first = builder.gep(data, [builder.mul(row, row.type(lanes.width))])
    element = context.get_value_type(signature.args[0].dtype)
    kinds = (ir.VectorType(element, vector.count) for vector in lanes.vectors)
    return [
        (builder.bitcast(builder.gep(first, [row.type(start)]), kind.as_pointer()), kind)
        for start, kind in zip(lanes.starts, kinds, strict=True)
    ]


def _load(typing: Any, array: Any, row: Any, like: Any) -> Any:
    lanes = Lanes(len(like))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, signature, values, lanes)

        def vector_at(index: int) -> Any:
            address, kind = addresses[index]
            vector = builder.load(address, align=array.dtype.bitwidth // 8, typ=kind)
            is_count = isinstance(array.dtype, types.Integer)
            return builder.uitofp(vector, lanes.vectors[index]) if is_count else vector

        return lanes.join(builder, vector_at)

    return lanes(array, types.intp, like), build


def _store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for index, (address, _) in enumerate(
            _addresses(context, builder, signature, values, lanes)
        ):
            builder.store(lanes.vector(builder, values[2], index), address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, lanes), build


load = intrinsic(_load)
"""``load(matrix, row, like)``: a row of doubles or counts, as wide as the tuple ``like``."""
store = intrinsic(_store)
"""``store(matrix, row, lanes)``."""


def _define(symbol: Any, instruction: str) -> None:
    """Give an operator its meaning for lanes. One operand may be a plain number."""

    def typed(typing: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right
        operands = (
            operand if isinstance(operand, Lanes) else types.float64 for operand in (left, right)
        )

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def vector_at(index: int) -> Any:
                vectors = (lanes.vector(builder, value, index) for value in values)
                return getattr(builder, instruction)(*vectors, flags=("contract",))

            return lanes.join(builder, vector_at)

        return lanes(*operands), build

    apply = intrinsic(typed)

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Lanes) or isinstance(right, Lanes) else None

    overload(symbol)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _from_exponent(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(64))
        return builder.bitcast(builder.shl(bits, bits.type(52)), ir.DoubleType())

    return types.float64(types.float64), build


from_exponent = intrinsic(_from_exponent)
"""``from_exponent(x)``: the power of two whose biased exponent is in the low bits of ``x``."""


def lane_width(fits: int) -> int:
    """Return how many lanes serve so many fits. Each width is compiled once."""
    return min(-(-fits // 4) * 4, MOST_LANES)


def aligned(*shape: int) -> Matrix:
    """Return zeros that start on a cache line, which a wide vector then never straddles."""
    room = np.zeros(prod(shape) + 7)
    start = -room.ctypes.data // 8 % 8
    return room[start : start + prod(shape)].reshape(shape)


def by_lane(by_fit: Sequence[Any] | Matrix, lanes: int, *, counts: bool = False) -> Any:
    """Return a column for each of the fits' rows, and zeros in the spare lanes."""
    size = len(by_fit[0])
    matrix = np.zeros((size, lanes), dtype=np.uint8) if counts else aligned(size, lanes)
    for lane, line in enumerate(by_fit):
        matrix[:, lane] = line
    return matrix
