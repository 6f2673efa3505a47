"""A short vector of doubles for compiled kernels, with a lane for each fit.

The compiler vectorises loops over rows, but a factor's coefficient is a lookup, which defeats it.
With the fits' coefficients side by side, one lookup serves all fits. The lanes come in fours,
which LLVM maps onto whatever vector units the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

_FOUR = ir.VectorType(ir.DoubleType(), 4)


class Lanes(types.Type):  # type: ignore[misc]
    """The compiler's type for ``width`` doubles, a multiple of four."""

    def __init__(self, width: int) -> None:
        self.width, self.layout = width, ir.ArrayType(_FOUR, width // 4)
        super().__init__(f"Lanes({width})")

    def join(self, builder: Any, four_at: Callable[[int], Any]) -> Any:
        """Emit a value from its fours."""
        value = self.layout(ir.Undefined)
        for place in range(self.layout.count):
            value = builder.insert_value(value, four_at(place), place)
        return value


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.layout)


register_model(Lanes)(_Model)


def _four(builder: Any, value: Any, place: int) -> Any:
    if isinstance(value.type, ir.ArrayType):
        return builder.extract_value(value, place)
    first = builder.insert_element(_FOUR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 4)(None))


def _addresses(context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes) -> list[Any]:
    data, row = context.make_array(signature.args[0])(context, builder, values[0]).data, values[1]
    start = builder.gep(data, [builder.mul(row, row.type(lanes.width))])
    fours = (builder.gep(start, [row.type(at)]) for at in range(0, lanes.width, 4))
    return [builder.bitcast(address, _FOUR.as_pointer()) for address in fours]


def _load(typing: Any, array: Any, row: Any, like: Any) -> Any:
    lanes = Lanes(len(like))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, signature, values, lanes)
        return lanes.join(builder, lambda at: builder.load(addresses[at], align=8, typ=_FOUR))

    return lanes(array, types.intp, like), build


def _store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for at, address in enumerate(_addresses(context, builder, signature, values, lanes)):
            builder.store(_four(builder, values[2], at), address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, lanes), build


load = intrinsic(_load)
"""``load(matrix, row, like)``: a row of a C-ordered matrix as wide as the tuple ``like``."""
store = intrinsic(_store)
"""``store(matrix, row, lanes)``."""


def _define(symbol: Any, instruction: str) -> None:
    """Give an operator its meaning for lanes. One operand may be a plain number."""

    def typed(typing: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right
        operands = (own if isinstance(own, Lanes) else types.float64 for own in (left, right))

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def four_at(place: int) -> Any:
                fours = (_four(builder, value, place) for value in values)
                return getattr(builder, instruction)(*fours, flags=("contract",))

            return lanes.join(builder, four_at)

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


def _from_exponent(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(64))
        return builder.bitcast(builder.shl(bits, bits.type(52)), ir.DoubleType())

    return types.float64(types.float64), build


from_exponent = intrinsic(_from_exponent)
"""``from_exponent(x)``: the power of two whose biased exponent is in the low bits of ``x``."""
