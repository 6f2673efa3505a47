"""An entity's id whose rows lie on both sides of the folds and resemble each other."""

from collections.abc import Collection

import numpy as np

from outfold.arrays import Integers, Vector
from outfold.auditing.leaks.naming import hint_of
from outfold.auditing.leaks.residuals import regressors, resemblance, residuals
from outfold.auditing.leaks.sample import MISSING, Sample, Subject, neighbours
from outfold.auditing.leaks.sign import Sign, Strength

_FEWEST_NAMED, _FEWEST_LEVELS, _FEWEST_PAIRS = 8, 20, 10
_ENOUGH_PAIRS = 500
_PARTNERS = 4
"""How many later rows of its group each row is compared with."""
_CLEAR_Z, _FAINT_Z = 3.5, 2.5


def repeated_groups(subject: Subject, leaky: Collection[str]) -> list[Sign]:
    """Return the sign of the likeliest id. ``leaky`` columns explain nothing."""
    found = []
    for place in _candidates(subject.sample, leaky)[: subject.effort.candidates]:
        enough = len(subject.sample) - subject.sample.distinct[place] >= _ENOUGH_PAIRS
        sample = subject.sample if enough else subject.sample_by(subject.names[place])
        if sample and (sign := _examine(sample, place, leaky)):
            found.append(sign)
    return sorted(found, key=lambda sign: sign.strength == "faint")[:1]


def _candidates(sample: Sample, leaky: Collection[str]) -> list[int]:
    """Return the columns of labels with many values: those named as ids first, then the finest."""
    subject, ranked = sample.subject, []
    taken = {*subject.data.roles.columns().values(), *subject.data.markers, *leaky}
    repeats = sample.distinct <= len(sample) - (_FEWEST_PAIRS if sample.complete else 0)
    for place in np.flatnonzero(sample.whole & repeats & (sample.distinct >= _FEWEST_NAMED)):
        name = sample.names[place]
        hint = hint_of(name)
        if name in taken or hint not in ("entity", "id", "none"):
            continue
        if hint != "entity" and sample.distinct[place] < _FEWEST_LEVELS:
            continue
        if (
            hint == "none"
            and not sample.text[place]
            and (subject.is_measure(name) or subject.table.frame[name].dtype.is_temporal())
        ):
            continue
        unique = sample.distinct[place] == len(sample)
        ranked.append((hint == "none", unique, -sample.distinct[place], int(place)))
    return [place for *_, place in sorted(ranked)]


def _examine(sample: Sample, place: int, leaky: Collection[str]) -> Sign | None:
    if len(sample) < 2 * _FEWEST_PAIRS:
        return None
    name, values = sample.names[place], sample.values[place]
    first, second, equal = neighbours(values)
    a = np.concatenate([first[: len(first) - lag] for lag in range(_PARTNERS)])
    b = np.concatenate([second[lag:] for lag in range(_PARTNERS)])
    linked = (values[a] == values[b]) & (values[a] != MISSING)
    a, b = a[linked], b[linked]
    apart = sample.subject.across_folds(sample.rows[a], sample.rows[b])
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
    is_quantity = hint == "none" and not sample.text[place]
    unrelated = (first[~equal], second[~equal]) if is_quantity else (a, _shuffled(b))
    if is_quantity and np.abs(sample.targets @ sample.scores[place]).max() > len(sample) / 2:
        return None
    shared = _shared_columns(sample, place, (a, b), unrelated, leaky)
    if hint == "none" and not shared:
        return None
    left = residuals(sample.targets, regressors(sample, {name, *leaky}))
    correlation, z = resemblance(left[:, a], left[:, b])
    sizes = sample.level_sizes(place)
    strength = _strength(hint, shared, z, sizes, len(sample.subject.data))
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
    place: int,
    related: tuple[Integers, Integers],
    unrelated: tuple[Integers, Integers],
    leaky: Collection[str],
) -> float:
    """Return the share of the other columns in which related rows are at most half as far apart."""

    def distances(first: Integers, second: Integers) -> Vector:
        if not sample.subject.effort.thorough:
            step = 1 + len(first) // _ENOUGH_PAIRS
            first, second = first[::step], second[::step]
        gaps = np.abs(sample.scores.take(first, axis=1) - sample.scores.take(second, axis=1))
        gaps[sample.text] = gaps[sample.text] > 0
        return np.asarray(gaps.sum(axis=1) / max(len(first), 1))

    near, far = distances(*related), distances(*unrelated)
    counted = far > 0
    counted[[place, *sample.places([*leaky, *sample.subject.data.markers])]] = False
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
