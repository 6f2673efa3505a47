"""An entity's id whose rows lie on both sides of the folds and resemble each other."""

from collections.abc import Collection

import numpy as np

from outfold.arrays import Integers, Vector
from outfold.auditing.leaks.naming import hint_of
from outfold.auditing.leaks.ranks import neighbours
from outfold.auditing.leaks.residuals import paired_correlation, regressors, residuals
from outfold.auditing.leaks.sample import MISSING, Sample, Search
from outfold.auditing.leaks.sign import Sign, Strength

_FEWEST_NAMED, _FEWEST_LEVELS, _FEWEST_PAIRS = 8, 20, 10
_ENOUGH_PAIRS = 500
_PARTNERS = 4
"""How many later rows of its group each row is compared with."""
_CLEAR_Z, _FAINT_Z = 3.5, 2.5


def repeated_groups(search: Search, leaky: Collection[str]) -> list[Sign]:
    """Return the sign of the likeliest id. ``leaky`` columns explain nothing."""
    found = []
    for index in _candidates(search.sample, leaky)[: search.budget.candidates]:
        enough = len(search.sample) - search.sample.distinct[index] >= _ENOUGH_PAIRS
        sample = search.sample if enough else search.sample_by(search.names[index])
        if sample and (sign := _examine(sample, index, leaky)):
            found.append(sign)
    return sorted(found, key=lambda sign: sign.strength == "faint")[:1]


def _candidates(sample: Sample, leaky: Collection[str]) -> list[int]:
    """Return the columns of labels with many values: those named as ids first, then the finest."""
    search, ranked = sample.search, []
    taken = {*search.data.roles.columns().values(), *search.data.markers, *leaky}
    repeats = sample.distinct <= len(sample) - (_FEWEST_PAIRS if sample.complete else 0)
    for index in np.flatnonzero(sample.whole & repeats & (sample.distinct >= _FEWEST_NAMED)):
        name = sample.names[index]
        hint = hint_of(name)
        if name in taken or hint not in ("entity", "id", "none"):
            continue
        if hint != "entity" and sample.distinct[index] < _FEWEST_LEVELS:
            continue
        if (
            hint == "none"
            and not sample.text[index]
            and (search.is_used_as_number(name) or search.table.frame[name].dtype.is_temporal())
        ):
            continue
        unique = sample.distinct[index] == len(sample)
        ranked.append((hint == "none", unique, -sample.distinct[index], int(index)))
    return [index for *_, index in sorted(ranked)]


def _examine(sample: Sample, index: int, leaky: Collection[str]) -> Sign | None:
    if len(sample) < 2 * _FEWEST_PAIRS:
        return None
    name, values = sample.names[index], sample.values[index]
    first, second, equal = neighbours(values)
    a = np.concatenate([first[: len(first) - lag] for lag in range(_PARTNERS)])
    b = np.concatenate([second[lag:] for lag in range(_PARTNERS)])
    linked = (values[a] == values[b]) & (values[a] != MISSING)
    a, b = a[linked], b[linked]
    apart = sample.search.across_folds(sample.rows[a], sample.rows[b])
    a, b = a[apart], b[apart]
    # Outright copies are another finding.
    recorded = sample.values[~sample.whole | (sample.distinct < len(sample))]
    differ = (recorded.take(a, axis=1) != recorded.take(b, axis=1)).any(axis=0)
    differ |= sample.response[a] != sample.response[b]
    a, b = a[differ], b[differ]
    if len(a) < _FEWEST_PAIRS:
        return None
    hint = hint_of(name)
    # Rows with equal values of a quantity are alike, but so are rows with nearly equal values.
    is_quantity = hint == "none" and not sample.text[index]
    unrelated = (first[~equal], second[~equal]) if is_quantity else (a, _shuffled(b))
    if is_quantity and np.abs(sample.targets @ sample.scores[index]).max() > len(sample) / 2:
        return None
    shared = _shared_columns(sample, index, (a, b), unrelated, leaky)
    if hint == "none" and not shared:
        return None
    left = residuals(sample.targets, regressors(sample, {name, *leaky}))
    correlation, z = paired_correlation(left[:, a], left[:, b])
    sizes = sample.level_sizes(index)
    strength = _strength(hint, shared, z, sizes, len(sample.search.data))
    if strength is None:
        return None
    alike = "their other columns"
    if z >= _FAINT_Z:
        alike = f"what the predictors leave unexplained (correlation {correlation:.2f})"
    evidence = (
        f"{name!r} looks like an id. Rows with the same value fall on both sides of the folds, "
        f"and are alike in {alike}."
    )
    return Sign("repeated_groups", (name,), evidence, strength)


def _shuffled(rows: Integers) -> Integers:
    return np.random.default_rng(0).permutation(rows)


def _shared_columns(
    sample: Sample,
    index: int,
    related: tuple[Integers, Integers],
    unrelated: tuple[Integers, Integers],
    leaky: Collection[str],
) -> float:
    """Return the share of the other columns in which related rows are at most half as far apart."""

    def distances(first: Integers, second: Integers) -> Vector:
        if not sample.search.budget.thorough:
            step = 1 + len(first) // _ENOUGH_PAIRS
            first, second = first[::step], second[::step]
        gaps = np.abs(sample.scores.take(first, axis=1) - sample.scores.take(second, axis=1))
        gaps[sample.text] = gaps[sample.text] > 0
        return np.asarray(gaps.sum(axis=1) / max(len(first), 1))

    near, far = distances(*related), distances(*unrelated)
    counted = far > 0
    counted[[index, *sample.indices_of([*leaky, *sample.search.data.markers])]] = False
    return float((near < far / 2)[counted].sum() / max(counted.sum(), 1))


def _strength(hint: str, shared: float, z: float, sizes: Integers, rows: int) -> Strength | None:
    """Weigh the name, the shared columns, the responses' resemblance and the groups' sizes.

    A factor has more rows to a level than it has levels, and they share little but the level.
    """
    small = sizes @ sizes / sizes.sum() <= np.sqrt(rows)
    usual = sizes[sizes > 1].sum() >= sizes.sum() / 2
    if hint == "entity" and shared >= 1 / 2:
        return "clear"  # Rare claims can hide a resemblance that the other columns make plain.
    if hint == "entity" or (hint == "id" and (small or shared >= 1 / 3)):
        return "clear" if z >= _CLEAR_Z else "faint" if z >= _FAINT_Z or shared >= 1 / 3 else None
    if small and usual and shared >= 1 / 2:
        return "clear" if z >= _CLEAR_Z else "faint"
    return "faint" if z >= _FAINT_Z and shared >= (1 / 4 if small else 1 / 2) else None
