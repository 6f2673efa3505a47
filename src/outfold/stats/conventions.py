"""Whether a premium or an offset is per unit of exposure, or already a total."""

from collections.abc import Iterable

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.data.names import quote_name
from outfold.errors import ModelError
from outfold.terms.evaluate import Evaluator
from outfold.terms.nodes import Node, columns_in

_MOST_ROWS = 200_000


def exposure_power(logs: Vector, exposure: Vector) -> tuple[float, float] | None:
    """Return limits for the power of the exposure that a column grows with, given its logs.

    That is about 1 for a total and 0 for a rate. Returns None if the exposure hardly varies.
    """
    every = slice(None, None, len(logs) // _MOST_ROWS + 1)
    known = np.isfinite(logs[every])
    x, y = np.log(exposure[every][known]), logs[every][known]
    if len(x) < 5 or x.std() < 0.01:
        return None
    x, y = x - x.mean(), y - y.mean()
    power = x @ y / (x @ x)
    margin = 3 * np.sqrt(np.square(x * (y - power * x)).sum() / (1 - 2 / len(x))) / (x @ x)
    return float(power - margin), float(power + margin)


def require_offsets_per_unit(offsets: Iterable[Node], data: Dataset) -> None:
    """Refuse an offset to the log rate that holds the exposure, or is divided by it in error."""
    if (exposure := data.features.exposure) is None:
        return
    name = quote_name(str(data.roles.exposure))
    for offset in offsets:
        limits = exposure_power(Evaluator(data.features).finite_numbers(offset), exposure)
        if limits is not None and limits[0] > 0.5:
            raise ModelError(
                f"offset({offset}) grows with the exposure {data.roles.exposure!r}, which it "
                "would count twice. If it is only the log of the exposure, remove it: --exposure "
                f"handles that. If it holds a total, write offset({offset} - log({name}))."
            )
        if limits is not None and limits[1] < -0.5 and data.roles.exposure in columns_in(offset):
            raise ModelError(
                f"offset({offset}) falls as the exposure {data.roles.exposure!r} grows, so it was "
                f"per unit of exposure already. Take {name} out of it."
            )
