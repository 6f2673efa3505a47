"""One model's lines for one term of the effects, and the form and scale that suit them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.final.contrasts import FOLD_RANGE
from outfold.final.profiles import Shape
from outfold.report import strokes
from outfold.report.strokes import MODEL_STYLES, Mark, numbers

LINE_COLOURS = (*(colour for colour, _ in MODEL_STYLES), "#b3425a", "#8a7a1e")
# Levels that fit down one panel by name, and along one in their order.
_MOST_NAMED, _MOST_IN_ORDER = 30, 120
_WIDEST_PLAIN_RATIO = 10  # From the lowest relativity to the highest. Wider takes a log axis.
_HUGE_RATIO = 1e6  # No plain axis could show this beside the reference's 1.
_LONGEST_LOG = np.log(1e100)  # A log axis ends here, so that its margins cannot overflow.
_RATIOS = {"logit": "odds", "cloglog": "hazard"}  # What an effect multiplies under each link.


@dataclass(frozen=True, eq=False)
class Profile:
    """One model's ``rows`` for one term, with its values as ``y``, and others' ``overlays``."""

    rows: pl.DataFrame
    mark: Mark
    is_ratio: bool
    overlays: tuple["Profile", ...] = ()

    @classmethod
    def of(cls, rows: pl.DataFrame, mark: Mark) -> "Profile":
        """Return the profile of some lines of the exhibit's table."""
        is_ratio = "relativity" in rows.columns and rows["relativity"].count() > 0
        split = [name for name in ("by", "class") if name in rows.columns and rows[name].count()]
        line = pl.col(split[0]) if split else pl.lit("")
        rows = rows.with_columns(y="relativity" if is_ratio else "effect", line=line)
        absent = {"actual", "expected", "experience", "above", "up_to"}.difference(rows.columns)
        return cls(
            rows.with_columns(pl.lit(None, pl.Float64).alias(name) for name in absent),
            mark,
            is_ratio,
        )

    def __getitem__(self, column: str) -> Any:
        """Return what all its lines hold in a column."""
        return self.rows[column][0]

    @property
    def is_dependence(self) -> bool:
        """Whether it is a partial dependence."""
        return "is_dependence" in self.rows.columns and bool(self["is_dependence"])

    @property
    def shape(self) -> Shape:
        """What its points are."""
        return Shape(self["shape"])

    @cached_property
    def form(self) -> Literal["map", "curve", "named", "ranked"]:
        """How it is drawn: as a ``map``, a ``curve``, ``named`` levels, or ``ranked`` ones."""
        if not self.shape.is_levels:
            return "map" if self.shape is Shape.MAP else "curve"
        count = self.rows["level"].n_unique()
        has_order = self.shape is Shape.ORDERED_LEVELS or self.rows["value"].count() > 0
        if has_order and _MOST_NAMED // 2 < count <= _MOST_IN_ORDER:
            return "curve"
        return "named" if count <= _MOST_NAMED else "ranked"

    @cached_property
    def is_logarithmic(self) -> bool:
        """Whether its ratios span so much that a plain axis would flatten the lower ones."""
        y = numbers(self.rows, "y")
        y = y[np.isfinite(y)]
        if not self.is_ratio or len(y) == 0:
            return False
        # A ratio of zero has no place on a log axis, but beside a huge one it is only underflow.
        has_place = y.min() > 0 or y.max() > _HUGE_RATIO
        return bool(has_place and y.max() > _WIDEST_PLAIN_RATIO * y.min())

    def to_axis(self, values: Any) -> Vector:
        """Return values on the scale along which its axis is even."""
        with np.errstate(all="ignore"):
            return np.asarray(np.log(values) if self.is_logarithmic else values)

    def from_axis(self, low: float, high: float) -> tuple[float, float]:
        """Return limits on that scale as values."""
        if not self.is_logarithmic:
            return low, high
        ends = np.exp(np.clip([low, high], -_LONGEST_LOG, _LONGEST_LOG))
        return float(ends[0]), float(ends[1])

    @property
    def takes_a_row(self) -> bool:
        """Whether it has two panels."""
        return self.form in ("map", "ranked")

    @property
    def size(self) -> float:
        """How much it varies over the rows."""
        with np.errstate(all="ignore"):
            y = np.log(numbers(self.rows, "y")) if self.is_ratio else numbers(self.rows, "y")
        known = np.isfinite(y)
        weight = numbers(self.rows, "weight")[known] + 1e-300
        return float(np.sqrt(np.cov(y[known], aweights=weight, bias=True))) if known.any() else 0

    @property
    def meaning(self) -> str:
        """What its values do, to complete "What each value ..."."""
        if self.is_ratio:
            return f"multiplies the {_RATIOS.get(self['scale'], 'prediction')} by"
        is_plain = self["scale"] in ("identity", "response")
        return "adds to the prediction" if is_plain else "adds on the scale of the link"

    @property
    def _is_by_class(self) -> bool:
        return "class" in self.rows.columns and self.rows["class"].count() > 0

    @property
    def quantity(self) -> str:
        """The name of its values."""
        if not self.is_ratio:
            return "change in probability" if self._is_by_class else "effect"
        return f"{_RATIOS[self['scale']]} ratio" if self["scale"] in _RATIOS else "relativity"

    def measure(self, gap: str = " ") -> str:
        """Return the name of its axis, with a ``gap`` before any words on its interval."""
        name = f"{self.quantity} (log scale)" if self.is_logarithmic else self.quantity
        return f"{name},{gap}with the {FOLD_RANGE}" if self["interval"] == FOLD_RANGE else name

    def can_hold(self, other: "Profile") -> bool:
        """Return whether another model's profile belongs in this one's panel."""
        scales = {self["scale"], other["scale"]}
        return (
            self["column"] == other["column"]
            and self.mark != other.mark
            and (other.is_dependence or self["term"] == other["term"])
            and self.form == other.form
            and self.form in ("curve", "named")
            and self["line"] == other["line"] == ""
            and (len(scales) == 1 or scales == {"identity", "response"})
        )

    def lines(self) -> list[tuple[str, str, pl.DataFrame]]:
        """Return the text, colour and rows of each line, or of the heaviest few."""
        parts = strokes.parts(self.rows, "line")
        heaviest = sorted(parts, key=lambda text: -parts[text]["weight"].sum())
        kept = [text for text in parts if text in heaviest[: len(LINE_COLOURS)]]
        colours = LINE_COLOURS if len(parts) > 1 else (self.mark.colour,)
        return [(text, colour, parts[text]) for text, colour in zip(kept, colours, strict=False)]

    def against(self, y: Vector, at_reference: float) -> Vector:
        """Return an overlay's values, measured from this profile's reference."""
        with np.errstate(all="ignore"):
            return y / at_reference if self.is_ratio else y - at_reference
