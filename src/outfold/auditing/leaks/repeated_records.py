"""Rows on both sides of the folds that are one record, or belong to one entity."""

from collections.abc import Collection

import numpy as np

from outfold.auditing.leaks.regression import paired_correlation, regressors, residuals
from outfold.auditing.leaks.sample import (
    MISSING,
    SCRAMBLE,
    LeakSign,
    Sample,
    Search,
    Strength,
    codes_of,
    neighbours,
)
from outfold.base.arrays import Integers, Mask, Vector
from outfold.data.column_hints import hint_of

_FEWEST_COPIES = 5  # Pairs across the folds. Fewer cannot be told from chance.
_MOST_TESTED = 12  # Bounds the columns whose odds are worked out.
# How many times likelier than by chance two rows must be to agree in any one column.
_FAINT_ODDS, _CLEAR_ODDS, _DEFINITE_ODDS = 4, 8, 30
_LEAST_SHARE = 0.01  # Of the rows and of the response's variation, for copies to matter.
# Twins, replicates and holidays repeat a few honest records. A definite leak has more than this.
_DEFINITE_COPIES, _DEFINITE_SHARE = 20, 0.05
# Rows that agree in this many of the finest columns are near enough to show chance's work.
_FINEST = 3

# The fewest values of an id: if its name is an entity's, and otherwise.
_FEWEST_NAMED, _FEWEST_LEVELS = 8, 20
# Pairs of rows with one id: the fewest to test, and enough that no more are sought.
_FEWEST_PAIRS, _ENOUGH_PAIRS = 10, 500
_PARTNERS = 4
"""How many later rows of its group each row is compared with."""
_CLEAR_Z, _FAINT_Z = 3.5, 2.5  # Standard errors by which one id's residuals are correlated.
# Shares of the other columns in which one id's rows are alike. The less that the name and the
# groups' sizes suggest an id, the more of them it takes.
_MOST_ALIKE, _MANY_ALIKE, _SOME_ALIKE = 1 / 2, 1 / 3, 1 / 4
_STRONG_CORRELATION = 1 / 2  # A number that follows the response's ranks more closely is no id.
_SHIFT = 7  # Each column is moved so many rows beyond the last, which makes them unrelated.


def duplicate_rows(search: Search) -> list[LeakSign]:
    """Return a sign if whole records are repeated or, failing that, the part the models see."""
    sample, roles = search.sample, search.data.roles
    used = set(search.predictors) | {roles.weight, roles.exposure}
    # A copy may have been given its own row number or fold.
    numbering = sample.distinct == len(sample)
    if sample.complete and (numbering & ~sample.whole)[: len(search.predictors)].any():
        return []
    record = [
        index
        for index, name in enumerate(sample.names)
        if name not in search.data.markers
        and hint_of(name) != "fold"
        and not (
            numbering[index] and (sample.whole[index] or (sample.complete and name not in used))
        )
    ]
    seen = [index for index in record if sample.names[index] in used]
    for indices in (record, seen) if search.budget.thorough and seen != record else (record,):
        if indices and (sign := _examine_duplicates(search, indices, whole=indices is record)):
            return [sign]
    return []


def _sample_with_copies(search: Search, indices: list[int]) -> Sample | None:
    """Return a sample by the finest column: copies agree in it, so they stay together."""
    sample = search.sample
    if sample.complete:
        return sample
    sizes = np.unique(sample.response, return_counts=True)[1]
    chance, name = min(
        (sample.match_chance(indices[0]), sample.names[indices[0]]),
        (float(sizes @ (sizes - 1)) / len(sample) ** 2, search.data.roles.response),
    )
    # Where a few values would fill the sample, a random one is better.
    return search.sample_by(name) if 2 * chance * len(search.data) <= search.size else sample


def _examine_duplicates(search: Search, indices: list[int], *, whole: bool) -> LeakSign | None:
    """Return a sign if more rows agree in these columns and the response than chance allows."""
    indices = sorted(indices, key=lambda index: -search.sample.distinct[index])
    # A cost has many values, but most rows share one of them.
    indices[:_MOST_TESTED] = sorted(indices[:_MOST_TESTED], key=search.sample.match_chance)
    if not (sample := _sample_with_copies(search, indices)):
        return None
    parts = _hashes(sample, indices)
    records = parts.sum(axis=0)
    first, second, equal = neighbours(records)
    if equal.sum() < _FEWEST_COPIES:
        return None
    split = equal & search.across_folds(sample.rows[first], sample.rows[second])
    copied = np.isin(records, records[first[split]])
    # Copies of the usual response, such as no claim, give little away.
    share = min(copied.mean(), _share_of_variation(sample, copied))
    if split.sum() < _FEWEST_COPIES or share < _LEAST_SHARE:
        return None
    if _copies_by_chance(parts) > equal.sum() / 2:
        return None
    odds = min(_odds(records, part) for part in parts[:_MOST_TESTED])
    if odds < _FAINT_ODDS:
        return None
    where = "in another fold" if search.folds.exhaustive else "across the split"
    equal_in = "every column but row numbers" if whole else "the response and every predictor"
    evidence = (
        f"{'' if sample.complete else 'About '}{copied.mean():.0%} of the rows have a copy "
        f"{where}, equal in {equal_in}. Chance does not explain so many."
    )
    columns = (search.data.roles.response, *(sample.names[index] for index in sorted(indices)))
    shares_an_id = hint_of(sample.names[indices[0]]) in ("entity", "id")
    are_many = split.sum() >= _DEFINITE_COPIES and (shares_an_id or share >= _DEFINITE_SHARE)
    is_definite = odds >= _DEFINITE_ODDS and are_many and _near_rows_are_copies(parts)
    strength: Strength = "definite" if is_definite else "clear"
    if not whole or odds < _CLEAR_ODDS:
        strength = "faint"
    return LeakSign("duplicate_rows", columns, evidence, strength, sample.names[indices[0]])


def _hashes(sample: Sample, indices: list[int]) -> Integers:
    """Return a number for each cell, such that a row's sum identifies its values."""
    lines = np.vstack([sample.response, sample.values[indices]])
    bits = (lines + 0.0).view(np.uint64) + np.arange(1, len(lines) + 1, dtype=np.uint64)[:, None]
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= SCRAMBLE
    return np.asarray(bits)


def _share_of_variation(sample: Sample, rows: Mask) -> float:
    """Return the share of the response's variation, in ranks, that lies in some rows."""
    squares = np.square(sample.targets).sum(axis=0)
    return float(squares[rows].sum() / max(squares.sum(), 1e-12))


def _copies_by_chance(parts: Integers) -> int:
    """Return how many rows would repeat another if the columns were unrelated."""
    shifted = sum(np.roll(part, _SHIFT * index) for index, part in enumerate(parts))
    return len(parts[0]) - len(np.unique(shifted))


def _near_rows_are_copies(parts: Integers) -> bool:
    """Return whether most rows that agree in the finest predictors agree in everything.

    Where columns derive from each other, no rows differ in just one, so ``_odds`` sees no chance.
    """
    rows = len(parts[0])
    near = rows - len(np.unique(parts[1 : 1 + _FINEST].sum(axis=0)))
    return 2 * (rows - len(np.unique(parts.sum(axis=0)))) > near


def _odds(records: Integers, part: Integers) -> float:
    """Return the odds that rows equal in all other columns agree in this one, over chance's odds.

    Rows of a coarse cell often differ in just one column. Copies hardly ever do.
    """
    mates = _others_equal(records - part)
    near = mates > 0
    agree = (_others_equal(records)[near] / mates[near]).sum()
    chance = _others_equal(part)[near].sum() / (len(part) - 1)
    count = near.sum()
    if agree >= count - 1e-9:
        return np.inf
    return float(agree / (count - agree) * (count - chance) / chance)


def _others_equal(values: Integers) -> Vector:
    """Return, for each value, how many others equal it."""
    codes = codes_of(values)
    return np.asarray(np.bincount(codes)[codes] - 1.0)


def repeated_groups(search: Search, leaky: Collection[str]) -> list[LeakSign]:
    """Return the sign of the likeliest id. ``leaky`` columns explain nothing."""
    signs = []
    for index in _candidates(search.sample, leaky)[: search.budget.candidates]:
        enough = len(search.sample) - search.sample.distinct[index] >= _ENOUGH_PAIRS
        sample = search.sample if enough else search.sample_by(search.names[index])
        if sample and (sign := _examine_group(sample, index, leaky)):
            signs.append(sign)
    return sorted(signs, key=lambda sign: sign.strength == "faint")[:1]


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


def _examine_group(sample: Sample, index: int, leaky: Collection[str]) -> LeakSign | None:
    """Return a sign if rows that share a column's value are alike, and split by the folds."""
    if len(sample) < 2 * _FEWEST_PAIRS:
        return None
    name, values = sample.names[index], sample.values[index]
    first, second, equal = neighbours(values)
    rows = np.concatenate([first[: len(first) - lag] for lag in range(_PARTNERS)])
    mates = np.concatenate([second[lag:] for lag in range(_PARTNERS)])
    linked = (values[rows] == values[mates]) & (values[rows] != MISSING)
    rows, mates = rows[linked], mates[linked]
    apart = sample.search.across_folds(sample.rows[rows], sample.rows[mates])
    rows, mates = rows[apart], mates[apart]
    # Outright copies are another finding.
    recorded = sample.values[~sample.whole | (sample.distinct < len(sample))]
    differ = (recorded.take(rows, axis=1) != recorded.take(mates, axis=1)).any(axis=0)
    differ |= sample.response[rows] != sample.response[mates]
    rows, mates = rows[differ], mates[differ]
    if len(rows) < _FEWEST_PAIRS:
        return None
    hint = hint_of(name)
    # Rows with equal values of a quantity are alike, but so are rows with nearly equal values.
    is_quantity = hint == "none" and not sample.text[index]
    unrelated = (first[~equal], second[~equal]) if is_quantity else (rows, _shuffled(mates))
    if is_quantity:
        correlations = np.abs(sample.targets @ sample.scores[index]) / len(sample)
        if correlations.max() > _STRONG_CORRELATION:
            return None
    shared = _shared_columns(sample, index, (rows, mates), unrelated, leaky)
    if hint == "none" and not shared:
        return None
    unexplained = residuals(sample.targets, regressors(sample, {name, *leaky}))
    correlation, z = paired_correlation(unexplained[:, rows], unexplained[:, mates])
    sizes = sample.level_sizes(index)
    strength = _strength(hint, shared, z, sizes, len(sample.search.data))
    if strength is None:
        return None
    alike = "their other columns"
    if z >= _FAINT_Z:
        alike = f"their residuals (correlation {correlation:.2f})"
    evidence = (
        f"{name!r} looks like an id. Rows with the same id are in both the training and the "
        f"held-out rows, and are alike in {alike}."
    )
    return LeakSign("repeated_groups", (name,), evidence, strength)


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
    if hint == "entity" and shared >= _MOST_ALIKE:
        return "clear"  # Rare claims can hide a resemblance that the other columns make plain.
    if hint == "entity" or (hint == "id" and (small or shared >= _MANY_ALIKE)):
        if z >= _CLEAR_Z:
            return "clear"
        return "faint" if z >= _FAINT_Z or shared >= _MANY_ALIKE else None
    if small and usual and shared >= _MOST_ALIKE:
        return "clear" if z >= _CLEAR_Z else "faint"
    return "faint" if z >= _FAINT_Z and shared >= (_SOME_ALIKE if small else _MOST_ALIKE) else None
