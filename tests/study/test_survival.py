"""A time to an event: its scores, its weights, and what is refused."""

import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import note, predicted, run, scored

import outfold as of
from outfold.data.dataset import Dataset


def cohort(rows=300, censoring_slope=0.0):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, rows))
    event, lost = (
        rng.exponential(20 * np.exp(-x)),
        rng.exponential(25 * np.exp(censoring_slope * z)),
    )
    columns = {"t": np.minimum(event, lost).round(), "e": 1 * (event <= lost), "x": x, "z": z}
    return pl.DataFrame({**columns, "w": rng.uniform(0.5, 2, rows), "fold": np.arange(rows) % 3})


ROWS, COX = cohort(), "surv(t, e) ~ x"
T, E, W = (ROWS[name].to_numpy() for name in "tew")
FIXED = {"at": 10, "folds": "column(fold)"}


def still_uncensored(time):
    """Return the weighted Kaplan-Meier curve of censoring, just before a time."""
    shares = (
        W[(lost == T) & (E == 0)].sum() / W[(lost < T) | ((lost == T) & (E == 0))].sum()
        for lost in np.unique(T[(time > T) & (E == 0)])
    )
    return np.prod([1 - share for share in shares])


def test_the_scores_are_those_by_hand():
    result = run({"m": COX}, ROWS, weight="w", metrics=["concordance"], **FIXED)
    line, risk = result.to_dict()["models"][0], result.predictions["m"].to_numpy()
    outcome, is_lost = E * (T <= 10), (E == 0) & (T < 10)
    weight = W * ~is_lost / [still_uncensored(min(time, 10)) for time in T]
    assert line["cv"] == pytest.approx(np.average((outcome - risk) ** 2, weights=weight))
    assert line["actual_over_expected"] == pytest.approx(weight @ outcome / (W @ risk))
    assert result.predictions["observed"].null_count() == is_lost.sum()
    assert f"{outcome.sum()} events, and {is_lost.sum()} rows" in " ".join(str(result).split())

    pairs = np.outer(W * E, W) * ((T[:, None] < T) | ((T[:, None] == T) & (E == 0)))
    hits = pairs * (np.sign(risk[:, None] - risk) + 1) / 2
    folds = [np.flatnonzero(ROWS["fold"] == fold) for fold in range(3)]
    by_fold = [hits[np.ix_(f, f)].sum() / pairs[np.ix_(f, f)].sum() for f in folds]
    by_hand = np.average(by_fold, weights=[weight[fold].sum() for fold in folds])
    assert line["metrics"][0]["value"] == pytest.approx(by_hand)


@pytest.mark.parametrize(
    "model", [f"tree({COX}, max_depth=2)", f"calibrate({COX}, isotonic, folds=2)"]
)
def test_held_out_follow_up_cannot_move_a_fit(model, monkeypatch):
    def moved():
        sooner = ROWS.with_columns(t=pl.when(fold=0).then(pl.col("t") / 2).otherwise("t"))
        before, after = (predicted(model, rows, **FIXED) for rows in (ROWS, sooner))
        return np.abs(after - before)[ROWS["fold"].to_numpy() == 0].max()

    assert moved() < 1e-9
    monkeypatch.setattr(Dataset, "as_training", lambda data: data)  # The study's own weights leak.
    assert moved() > 1e-4


@pytest.mark.parametrize(
    "response",
    ["Surv(t, dead)", "surv(t, fate)", "surv(t, status == 2)", "surv(event=code, time=t)"],
)
def test_the_event_is_the_same_however_it_is_written(response):
    dead = pl.when(e=1).then(pl.lit("dead")).otherwise(pl.lit("alive"))
    status = pl.when(e=1).then(2).otherwise(pl.col("fold") % 2)
    rows = ROWS.with_columns(dead=dead, status=status, code=pl.col("e") + 1)
    rows = rows.with_columns(fate=dead.replace("alive", "survived"))
    assert_allclose(predicted("~ x", rows, response, **FIXED), predicted(COX, ROWS, **FIXED))


def test_the_default_horizon_is_round_and_recorded():
    result = run(COX, ROWS.with_columns(pl.col("t") * 31.0))
    at = result.summary["follow_up"]["at"]
    assert at == float(f"{at:.2g}") == result.record["options"]["at"]
    assert at == pytest.approx(np.median(T) * 31, rel=0.15)


def test_folds_share_out_the_events():
    folds = run(COX, ROWS, folds=10).predictions.sort("row")["fold"].to_numpy()
    assert np.ptp(np.bincount(folds - 1, E)) <= 1


@pytest.mark.parametrize(
    ("model", "rows", "at", "fault"),
    [
        (COX, ROWS.with_columns(pl.col("t") - 1), 10, "'t' is negative"),
        (COX, ROWS.with_columns(t=pl.date(2020, 1, 1)), 10, "'t' holds dates"),
        (COX, ROWS.with_columns(pl.col("e") * pl.col("fold")), 10, "competing risks.*censored"),
        ("surv(t, e) ~ log1p(t)", ROWS, 10, "'t' is part of the response"),
        ("surv(t, e > 0 & z > 0) ~ z", ROWS, 10, "'z' is part of the response"),
        ("surv(x, t, e) ~ z", ROWS, 10, "Late entry"),
        ("surv(e, t) ~ z", ROWS, 1, r"time comes first: write surv\(t, e\)"),
        ("surv(t, e) ~ strata(fold)", ROWS, 10, r"one baseline hazard.*factor\(fold\)"),
        ("surv(t, e) ~ x + cluster(fold)", ROWS, 10, "--group fold"),
        (f"coxph({COX})", ROWS, 10, "the formula alone"),
        (f"glm({COX}, link=logit)", ROWS, 10, "no family or link"),
        ([COX, "e ~ x"], ROWS, 10, "the same response"),
        ("e ~ x", ROWS, 10, "--at is the horizon"),
    ],
)
def test_bad_input_is_refused(model, rows, at, fault):
    with pytest.raises(of.OutfoldError, match=fault):
        run(model, rows, at=at)


@pytest.mark.parametrize(("at", "fault"), [(1e4, "beyond the follow-up"), (60, "only 2 rows")])
def test_a_late_horizon_is_refused_with_one_that_works(at, fault):
    with pytest.raises(of.OutfoldError, match=fault) as refusal:
        run(COX, ROWS, at=at)
    assert scored(COX, ROWS, at=float(re.search(r"--at (\d+)", str(refusal.value))[1]))["cv"] > 0


def test_only_censoring_that_depends_on_a_predictor_is_noted():
    model = "surv(t, e) ~ x + z"
    assert "'z'" in note(run(model, cohort(censoring_slope=1), at=10), "dependent_censoring")
    assert not run(model, ROWS, at=10).summary["notes"]


def test_a_copy_of_the_time_is_a_definite_leak():
    audit = of.audit(
        "ridge(surv(t, e) ~ x + u, penalty=1)", ROWS.with_columns(u=pl.col("t") / 7), folds=2
    )
    assert [leak["columns"] for leak in audit.to_dict()["findings"] if leak["definite"]] == [["u"]]


@pytest.mark.parametrize(
    "column",
    [
        pl.when(e=1).then(pl.col("fold") + 1).otherwise(0),  # The cause of death.
        1 - pl.col("e"),
        pl.when(pl.col("z") > 0).then(pl.col("t") / 2).otherwise("t"),  # The time to a relapse.
    ],
)
def test_what_later_follow_up_records_is_a_leak(column):
    rows = ROWS.with_columns(pl.col("t") + pl.col("w")).with_columns(u=column)
    result = run("ridge(surv(t, e) ~ x + u, penalty=0.1)", rows, at=5, folds=2)
    assert result.summary["suspected_leak"]["columns"] == ["u"]


def test_a_planned_term_and_the_last_date_are_no_leaks():
    term = 5.0 + 5 * pl.col("fold")
    rows = ROWS.with_columns(
        term=term, t=pl.min_horizontal("t", term), e=pl.col("e") * (pl.col("t") < term)
    )
    start = (18_000 + 10 * pl.col("w")).cast(pl.Int32)
    rows = rows.with_columns(end=(start + pl.col("t").cast(pl.Int32)).cast(pl.Date))
    assert note(run(COX, rows, at=4), "time_order")
    rows = rows.with_columns(start=start.cast(pl.Date))
    assert not run(f"{COX} + term", rows, at=4).summary["notes"]


def test_a_flag_of_censoring_and_a_horizon_in_years_are_questioned():
    rows = ROWS.with_columns(censored=1 - E, t=30 * (T + W))
    assert "--event 0" in note(run("surv(t, censored) ~ x", rows, at=300), "event")
    mended = predicted("surv(t, censored) ~ x", rows, event=0, at=300)
    assert_allclose(mended, predicted(COX, rows, at=300))
    assert "units of 't'" in note(run(COX, rows, at=22), "early_horizon")


def test_a_validation_compares_only_like_times():
    result, new = run(COX, ROWS[:150], **FIXED), ROWS[150:]
    same, earlier = (of.validate(result, new, at=at, folds=2) for at in (10, 3))
    assert "promised" in same.verdict
    assert "promised" not in earlier.verdict
    assert "other units" not in same.verdict
    assert "other units" in of.validate(result, new.with_columns(t=30 * pl.col("t"))).verdict
    with pytest.raises(of.OutfoldError, match="unit of 't' has changed"):
        of.validate(result, new.with_columns(t=pl.col("t") / 30))


def test_the_curves_hold_every_row_and_fall_fastest_at_the_highest_risk():
    table = run(COX, ROWS, at=10, repeats=2).exhibit("kaplan_meier").table
    at_horizon = table.filter(time=10)
    assert table.filter(time=0)["at_risk"].sum() == pytest.approx(len(T), abs=2)
    assert at_horizon["at_risk"].sum() == pytest.approx((T >= 10).sum(), abs=2)
    assert at_horizon["survival"].is_sorted(descending=True)
    assert_allclose(at_horizon["survival"], at_horizon["predicted"], atol=0.15)
