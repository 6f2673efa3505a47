"""Codes with value labels, as Stata and SPSS store categories.

Such a column is both: its labels serve as levels, and its codes wherever a number is needed.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.data.columns import Factor, blank_out, number_label, to_column, to_factor

ValueLabels: TypeAlias = tuple[tuple[float | str, str], ...]
"""Each code with its label, from the lowest code."""


def code_text(code: float | str) -> str:
    """Return a code as a CSV file would hold it."""
    return code if isinstance(code, str) else number_label(code)


def code_texts(codes: pl.Series) -> pl.Series:
    """Return a column of codes as text, with null where one is missing."""
    if not codes.dtype.is_numeric():
        factor = to_factor(codes.alias(""))
        return pl.Series([*factor.levels, None], dtype=pl.String).gather(factor.codes)
    distinct, positions = np.unique(np.asarray(to_column(codes)), return_inverse=True)
    texts = [None if np.isnan(code) else number_label(code) for code in distinct]
    return pl.Series(texts, dtype=pl.String).gather(positions)


def without_missing_codes(codes: pl.Series, labels: ValueLabels, words: Sequence[str]) -> pl.Series:
    """Return the codes with null where ``--missing-value`` names either the code or its label."""
    folded = {word.strip().lower() for word in words}
    named = [code_text(code) for code, label in labels if label.strip().lower() in folded]
    return blank_out(codes, (*words, *named))


def as_levels(codes: pl.Series, labels: ValueLabels) -> pl.Series | None:
    """Return the labels as ordered categories; None unless each code has a label of its own.

    >>> as_levels(pl.Series([1, 0]), ((0, "Survived"), (1, "Died"))).dtype
    Enum(categories=['Survived', 'Died'])
    """
    label_of = {code_text(code): label for code, label in labels}
    texts = code_texts(codes)
    held = texts.drop_nulls().unique().to_list()
    if not held or len({label_of[code] for code in held if code in label_of}) < len(held):
        return None
    return texts.replace(label_of).cast(pl.Enum(list(dict.fromkeys(label_of.values()))))


def numbered(labels: ValueLabels) -> dict[str, float]:
    """Return the code of each label, if the codes are numbers."""
    return {label: code for code, label in labels if not isinstance(code, str)}


def as_numbers(factor: Factor, labels: ValueLabels) -> Vector:
    """Return each row's code. A level that is no label is its own code, or else gives NaN.

    >>> as_numbers(Factor(np.arange(3), ("high", "9", "odd")), ((3.0, "high"),)).tolist()
    [3.0, 9.0, nan]
    """
    code_of = numbered(labels)
    spelt = pl.Series(factor.levels, dtype=pl.String).cast(pl.Float64, strict=False).to_numpy()
    by_level = [code_of.get(*pair) for pair in zip(factor.levels, spelt, strict=True)]
    return np.array([*by_level, np.nan])[factor.codes]


def names_as_trained(
    codes: Iterable[str], written: ValueLabels, trained: ValueLabels, levels: Collection[str]
) -> dict[str, str]:
    """Return the level that each value of some new rows stands for.

    A file may number the same labels anew, as pandas does, or reword the labels of the same codes.

    Args:
        codes: The distinct values of the new rows, as text.
        written: The new file's labels, if it has any.
        trained: The training file's labels, if it had any.
        levels: The levels of the training rows.

    >>> trained = ((1, "low"), (2, "high"))
    >>> names_as_trained(["1"], ((1, "high"),), trained, ["low", "high"])
    {'1': 'high'}
    >>> names_as_trained(["1", "9"], ((1, "bas"), (2, "haut")), trained, ["low", "high"])
    {'1': 'low', '9': '9'}
    """
    new, old = ({code_text(code): label for code, label in labels} for labels in (written, trained))
    old_labels = set(old.values())
    is_renumbered = any(
        label in old_labels and old.get(code) != label for code, label in new.items()
    )
    if new.keys() == old.keys() and not is_renumbered:
        new = old

    def level_of(code: str) -> str:
        if code in new and (new[code] in levels or old or code not in levels):
            return new[code]
        if code in levels and not new:
            return code
        return code if is_renumbered else old.get(code, code)

    return {code: level_of(code) for code in codes}
