"""Records that are repeated across the folds more often than chance explains."""

import numpy as np

from outfold.arrays import Integers, Mask, Vector
from outfold.auditing.leaks.naming import hint_of
from outfold.auditing.leaks.ranks import codes_of, neighbours
from outfold.auditing.leaks.sample import SCRAMBLE, Sample, Search
from outfold.auditing.leaks.sign import Sign, Strength

_FEWEST_COPIES = 5
_MOST_TESTED = 12
# How many times likelier than by chance two rows must be to agree in any one column.
_FAINT_ODDS, _CLEAR_ODDS, _DEFINITE_ODDS = 4, 8, 30
_LEAST_SHARE = 0.01
# Twins, replicates and holidays repeat a few honest records. A definite leak has more than this.
_DEFINITE_COPIES, _DEFINITE_SHARE = 20, 0.05
# Rows that agree in this many of the finest columns are near enough to show chance's work.
_FINEST = 3


def duplicate_rows(search: Search) -> list[Sign]:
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
        if indices and (sign := _examine(search, indices, whole=indices is record)) is not None:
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


def _examine(search: Search, indices: list[int], *, whole: bool) -> Sign | None:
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
    return Sign("duplicate_rows", columns, evidence, strength, sample.names[indices[0]])


def _hashes(sample: Sample, indices: list[int]) -> Integers:
    """Return a number for each cell, such that a row's sum identifies its values."""
    lines = np.vstack([sample.response, sample.values[indices]])
    bits = (lines + 0.0).view(np.uint64) + np.arange(1, len(lines) + 1, dtype=np.uint64)[:, None]
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= SCRAMBLE
    return np.asarray(bits)


def _share_of_variation(sample: Sample, rows: Mask) -> float:
    squares = np.square(sample.targets).sum(axis=0)
    return float(squares[rows].sum() / max(squares.sum(), 1e-12))


def _copies_by_chance(parts: Integers) -> int:
    """Return how many rows would repeat another if the columns were unrelated."""
    shifted = sum(np.roll(part, 7 * index) for index, part in enumerate(parts))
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
    codes = codes_of(values)
    return np.asarray(np.bincount(codes)[codes] - 1.0)
