"""Predictors that are outcomes: transforms of the response, or what follows from it.

Strength alone never counts. Each test looks for a pattern that a cause does not leave.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from outfold.auditing.leaks.drift import is_time
from outfold.auditing.leaks.exactness import Exactness, judge_bands, judge_curve
from outfold.auditing.leaks.sample import MISSING, LeakSign, Sample, Search, Strength, codes_of
from outfold.base.arrays import Integers, Mask, Vector
from outfold.data.column_hints import names_an_outcome

_FEW_LEVELS = 20  # Up to so many values are judged as bands, and more as a curve.
_SLIPS = 0.03
"""The share of chance's disorder that a transform may show, through rounding or stray cells."""
_LEAST_EXPECTED = 15
"""Chance must be expected to change a column twice this often, for its order to count."""
_MANY_EVENTS = 50  # Rows of the rarer class, before a mark on all of them is a definite leak.
_LEAST_MISSED = 3
"""How many exceptions a cause must be expected to show, for their absence to count."""
_LARGEST_COUNT = 100  # Whole numbers with a higher median are taken as amounts, not counts.
_NEAREST = 12  # The values on each side of a cut that show how dense the responses are there.
_OUT_OF_STEP = 0.1  # The share of steps against the time that a running total may have.
_ROUNDING = 1e-8  # The share of variance that an exact line may leave.
_VALLEY_STEPS = 20
"""Five steps across a cut are a valley if they span this many usual ones."""
_COARSE = 3  # A strong cause with up to so many values can keep the response's order too.
_MOST_TURNS = 2  # A transform, such as a distance from some value, may turn back so often.
_FEWEST_STEPS = 5  # Between distinct responses, for a valley to show among them.
_HEAVY_TIES = 1 / 4  # Responses are heavily tied if under this share of neighbours differ.
_TIED_VALLEY = 3  # Among those, one step across a cut is a valley if it spans so many usual ones.
_FEWEST_ROWS = 5  # With the event, and without it.
_RESTING_ROWS = 15  # The rows without the event whose median is a column's resting value.
_SURPRISE = 20  # Minus the log of the chance that an unrelated column would move only at events.
# How many events count as the smallest: so many, or this share for a column of many values.
_FEWEST_SMALL, _SMALL_SHARE = 3, 1 / 4
_EXACT_SLIPS = 0.002  # The share of its moves that a definite leak may make without an event.
_MOST_EVENTS, _ALL_EVENTS = 0.9, 0.99  # Shares of the events that count as most, and as all.
# Another time equals the follow-up in this share of rows, and so many times more often than in
# unrelated rows. A planned term, which is known at the start, has few values and so does not.
_SHARED_ENDS, _BEYOND_CHANCE = 1 / 4, 20


def response_proxies(search: Search) -> list[LeakSign]:
    """Return a sign for each predictor that the response determines, or switches on."""
    sample = search.sample
    signs = _proxies(sample)
    if (follow_up := search.data.target.follow_up) is not None:
        time = follow_up.time[sample.rows]
        signs |= _other_times(sample, time) | _proxies(sample.with_response(follow_up.event))
        signs |= _weakened(sample, _transforms(sample, time, search.data.roles.duration))
    return [sign for _, sign in sorted(signs.items())]


def _proxies(sample: Sample) -> dict[int, LeakSign]:
    signs = _outcomes(sample) | _transforms(sample, sample.response)
    if sample.search.data.features.exposure is not None:
        signs |= _transforms(sample, sample.totals)
    return _weakened(sample, signs)


def _other_times(sample: Sample, time: Vector) -> dict[int, LeakSign]:
    """Find the times to other events, which equal the follow-up wherever it ended both."""
    values, name = sample.values[: len(sample.search.predictors)], sample.search.data.roles.duration
    equal, by_chance = ((values == times).mean(axis=1) for times in (time, np.roll(time, 1)))
    is_time_too = (equal >= _SHARED_ENDS) & (equal > _BEYOND_CHANCE * by_chance)
    return {
        index: proxy_sign(
            sample,
            index,
            f"equals {name!r} in {equal[index]:.0%} of rows. It looks like a time of follow-up.",
            "clear",
        )
        for index in np.flatnonzero(is_time_too).tolist()
    }


def _weakened(sample: Sample, signs: dict[int, LeakSign]) -> dict[int, LeakSign]:
    return {
        index: _weakened_if_coarse(sample, index, sign)
        if sample.distinct[index] <= _COARSE
        else sign
        for index, sign in signs.items()
    }


def _weakened_if_coarse(sample: Sample, index: int, sign: LeakSign) -> LeakSign:
    """Weaken the sign of a column with two or three values: a strong cause can leave the same.

    A flag made from the response has no exceptions, even where a cause would have had some.
    """
    response = sample.search.data.roles.response
    if names_an_outcome(sample.names[index], response) or _is_a_copy(sample, index):
        return sign
    is_flag = sample.distinct[index] == 2
    if is_flag and sign.strength != "faint" and not _has_a_hard_edge(sample, index):
        return proxy_sign(sample, index, f"all but settles {response!r}.", "undecided")
    return replace(sign, strength="clear") if sign.strength == "definite" else sign


def _is_a_copy(sample: Sample, index: int) -> bool:
    """Return whether the column is the response itself, under the same labels or others."""
    pairs = np.unique(sample.values[index] + 1j * sample.totals)
    return bool(len(pairs) == sample.distinct[index] == len(np.unique(sample.totals)))


def _has_a_hard_edge(sample: Sample, index: int) -> bool:
    """Return whether the responses under one of a flag's values stop dead at some limit."""
    raised = sample.values[index] == sample.values[index].max()
    if sample.search.data.classes:
        return not np.intersect1d(sample.response[raised], sample.response[~raised]).size
    for response in (sample.totals, sample.response):
        low, high = sorted((response[raised], response[~raised]), key=np.mean)
        if low.max() < high.min() or low.min() == 0 < high.min():
            return not _fades_between(low, high)
    return False


def _fades_between(low: Vector, high: Vector) -> bool:
    """Return whether so few responses lie near a cut that chance could leave it uncrossed."""
    below, above, limit = np.unique(low)[-_NEAREST:], np.unique(high)[:_NEAREST], low.max()
    are_counts = (np.diff(above) == 1).any() and (above == np.rint(above)).all()
    if are_counts and 0 < np.median(high) < _LARGEST_COUNT:
        # This is Chao's estimate of the counts that a cause would have left below the cut.
        first, second = (np.count_nonzero(high == limit + step) for step in (1, 2))
        return bool(first * (first - 1) / (2 * (second + 1)) < _LEAST_MISSED)
    if min(len(below), len(above)) < _NEAREST:
        return False
    return bool(above[0] - limit > min(np.ptp(below), np.ptp(above)))


def proxy_sign(sample: Sample, index: int, evidence: str, strength: Strength) -> LeakSign:
    """Return the sign for a predictor, with evidence that follows its name."""
    name = sample.names[index]
    return LeakSign("response_proxy", (name,), f"{name!r} {evidence}", strength)


def _transforms(sample: Sample, response: Vector, name: str | None = None) -> dict[int, LeakSign]:
    """Find the predictors that hardly ever turn back when the rows are sorted by the response."""
    count, name = len(sample.search.predictors), name or sample.search.data.roles.response
    order = np.argsort(response, kind="stable")
    values = sample.values[:count, order]
    rises, falls = values[:, 1:] > values[:, :-1], values[:, 1:] < values[:, :-1]
    zigzags = ((rises[:, 1:] & falls[:, :-1]) | (falls[:, 1:] & rises[:, :-1])).sum(axis=1)
    signs, is_clock = {}, _only_grows(sample, order)
    for index in np.flatnonzero(zigzags <= _MOST_TURNS + _SLIPS * len(sample)).tolist():
        if is_clock and not _is_in_proportion(values[index], response[order]):
            continue
        expected = len(sample) * (1 - sample.match_chance(index))
        if expected < 2 * _LEAST_EXPECTED or zigzags[index] > _MOST_TURNS + _SLIPS * expected:
            continue
        moves = np.flatnonzero(rises[index] | falls[index])
        if sample.distinct[index] <= _FEW_LEVELS:
            strength = _as_bands(response[order], values[index], moves, expected)
            evidence = f"is just {name!r} cut into bands, or relabelled."
        else:
            strength = _as_function(response[order], values[index], moves, sample.text[index])
            evidence = f"is a transform of {name!r}: its value can be computed from the response."
        if strength is not None and not is_time(sample, index):
            signs[index] = proxy_sign(sample, index, evidence, strength)
    return signs


def _only_grows(sample: Sample, order: Integers) -> bool:
    """Return whether the response rises or falls with the time, as a running total does.

    Then so does every lag of it, and keeping its order shows nothing.
    """
    if (time := sample.search.data.time) is None:
        return False
    steps = np.diff(time[sample.rows[order]])
    return bool(min(np.mean(steps >= 0), np.mean(steps <= 0)) < _OUT_OF_STEP)


def _is_in_proportion(column: Vector, response: Vector) -> bool:
    """Return whether a column is a line in the response, or in its log, but for rounding."""
    scales = (response, np.log(response), np.log1p(response))
    return any(1 - np.corrcoef(column, scaled)[0, 1] ** 2 < _ROUNDING for scaled in scales)


def _as_bands(response: Vector, column: Vector, moves: Integers, expected: float) -> Exactness:
    """Judge a column of few values along the sorted response. ``moves`` are where it changes."""
    codes = codes_of(column)
    slips = len(moves) - int(codes.max())
    if slips > _SLIPS * expected or at_valleys(response, moves):
        return None
    # With two or three values there are too few cuts to judge, so the sign is weakened instead.
    if codes.max() >= _COARSE and judge_bands(response, codes, slips) is None:
        return None
    return "definite" if slips <= 0 else "clear"


def _as_function(response: Vector, column: Vector, moves: Integers, is_text: bool) -> Exactness:
    """Judge a column of many values along the sorted response. It may turn twice."""
    rises = np.diff(column)[moves] > 0
    slips = max(int(np.count_nonzero(np.diff(rises))) - _MOST_TURNS, 0)
    if slips > _SLIPS * len(moves):
        return None
    if is_text:
        return judge_bands(response, codes_of(column), slips)
    known = column != MISSING
    return judge_curve(response[known], column[known], slips)


def at_valleys(ordered: Vector, cuts: Integers) -> bool:
    """Return whether the cuts fall where responses are sparse, as between a strong factor's levels.

    Bands that were cut from the response fall where it is as dense as nearby.
    """
    if np.count_nonzero(np.diff(ordered)) < _FEWEST_STEPS:
        return False
    if np.mean([_fades_between(ordered[: cut + 1], ordered[cut + 1 :]) for cut in cuts]) >= 1 / 2:
        return True
    bounds = np.concatenate(([0], cuts, [len(ordered) - 1]))
    spacing = np.array(
        [
            (ordered[(start + 3 * stop) // 4] - ordered[(3 * start + stop) // 4 + 1])
            / max((stop - start) / 2, 1)
            for start, stop in pairwise(bounds)
            if start < stop
        ]
    )
    # Tied responses lie a whole step apart, however dense they are.
    steps = np.diff(ordered)
    usual = max(spacing.max(), float(np.median(steps[steps > 0])))
    is_tied = np.count_nonzero(steps) < _HEAVY_TIES * len(steps)
    if is_tied and np.median(steps[cuts]) > _TIED_VALLEY * usual:
        return True
    around = ordered[np.minimum(cuts + 3, len(ordered) - 1)] - ordered[np.maximum(cuts - 2, 0)]
    return bool(np.median(around) > _VALLEY_STEPS * usual)


def _outcomes(sample: Sample) -> dict[int, LeakSign]:
    """Find the predictors that keep one value, such as 0 or missing, until an event happens."""
    data, signs = sample.search.data, {}
    name, response = data.roles.response, sample.response
    if data.classes:
        labels = [int(response[event][0]) for event in sample.events if event.any()] or [0, 1]
        quiet = [(response == label, f"is {data.classes[label]!r}") for label in labels]
        if sample.events:
            quiet += [(response != label, f"is not {data.classes[label]!r}") for label in labels]
    else:
        quiet = [(response == 0, "is 0")]
    for rows, words in quiet:
        if min(rows.sum(), len(rows) - rows.sum()) >= _FEWEST_ROWS:
            for index, (value, strength) in _constant_until_event(sample, rows).items():
                held = "one value" if sample.text[index] else f"the value {value:g}"
                held = "is missing" if value == MISSING else f"has {held}"
                nearly = "" if (sample.values[index, rows] == value).all() else "nearly "
                evidence = (
                    f"{held} {nearly}whenever {name!r} {words}, and other values otherwise. "
                    "It looks like a result of the outcome."
                )
                signs[index] = proxy_sign(sample, index, evidence, strength)
    return signs


def _constant_until_event(sample: Sample, quiet: Mask) -> dict[int, tuple[float, Strength]]:
    """Return, by predictor, the value that it keeps in the ``quiet`` rows, and the strength."""
    values = sample.values[: len(sample.search.predictors)]
    resting = np.sort(values[:, np.flatnonzero(quiet)[:_RESTING_ROWS]], axis=1)
    usual = resting[:, resting.shape[1] // 2]
    moved = values != usual[:, None]
    total, slips = moved.sum(axis=1), (moved & quiet).sum(axis=1)
    # The log of the chance that so many rows would all be events if the column were unrelated.
    surprise = (total - slips) * -np.log(1 - quiet.mean())
    rate_quiet, rate_event = slips / quiet.sum(), (total - slips) / (~quiet).sum()
    suspects = (surprise >= _SURPRISE) & (slips <= _SLIPS * total)
    suspects &= rate_quiet <= _SLIPS * rate_event
    resting_values: dict[int, tuple[float, Strength]] = {}
    for index in np.flatnonzero(suspects).tolist():
        # A cause of large counts marks few of the smallest events. A result marks them too.
        sizes = sample.totals[~quiet]
        is_fine = sample.distinct[index] > _FEW_LEVELS
        few = max(int(_SMALL_SHARE * len(sizes)) if is_fine else 0, _FEWEST_SMALL)
        smallest = moved[index, ~quiet][sizes <= np.partition(sizes, few)[few]]
        if smallest.mean() >= rate_event[index] / 2:
            exact = slips[index] <= _EXACT_SLIPS * total[index]
            exact = exact and not _fades_between(np.zeros(1), sizes)
            exact = exact and _can_only_follow(sample, index, float(rate_event[index]))
            # An honest mark, such as a symptom, may well occur in some classes only.
            partial = sample.search.data.classes and rate_event[index] < _MOST_EVENTS
            if not (partial and sample.events and quiet.mean() < 0.5):
                strength: Strength = "definite" if exact else "clear"
                resting_values[index] = usual[index], "faint" if partial else strength
    return resting_values


def _can_only_follow(sample: Sample, index: int, share_marked: float) -> bool:
    """Return whether a column that moves only at events, in this share of them, cannot be a cause.

    A measurement that is mostly zero, such as rainfall or a symptom, can be needed for an amount,
    or be enough for a class. But nothing makes a count sure to be at least one.
    """
    data, is_fine = sample.search.data, sample.distinct[index] > _FEW_LEVELS
    if names_an_outcome(sample.names[index], data.roles.response):
        return bool(share_marked >= _MOST_EVENTS or is_fine)
    if data.classes:
        rarer = np.bincount(sample.response.astype(np.intp)).min()
        marks_all = share_marked >= _ALL_EVENTS
        return bool(data.kind.event is not None and marks_all and rarer >= _MANY_EVENTS)
    if _are_small_counts(sample.totals):
        return bool(share_marked >= _MOST_EVENTS or is_fine)
    return share_marked >= _MOST_EVENTS and _are_small_counts(sample.values[index])


def _are_small_counts(values: Vector) -> bool:
    """Return whether the values are whole, and 1 is the commonest after 0."""
    distinct, sizes = np.unique(values[values > 0], return_counts=True)
    return bool(len(distinct) and distinct[sizes.argmax()] == 1 and (distinct % 1 == 0).all())
