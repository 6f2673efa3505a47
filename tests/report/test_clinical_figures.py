"""The figures of a clinical paper, against other libraries. All the data is simulated."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

CLASS_METRICS = ["sensitivity", "specificity", "precision", "mcc"]


def simulated(size, level=-1.5, sites=1, site_spread=0.0, seed=0):
    """Return patients in runs of one site each, with a ``risk`` that overreaches a little."""
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=size), np.arange(size) * sites // size
    died = rng.logistic(size=size) < level + x + rng.normal(0, site_spread, sites)[site]
    columns = {"x": x, "site": site, "died": died.astype(int), "w": rng.uniform(0.2, 3, size)}
    return pl.DataFrame({**columns, "risk": expit(level + 1.2 * x)})


def given(rows, **options):
    return of.cross_validate({"m": "given(risk)"}, rows, "died", **options)


def first_metric(result):
    return result.to_dict()["models"][0]["metrics"][0]


def logistic(y, columns, **options):
    return sm.GLM(np.asarray(y), columns, sm.families.Binomial(), **options)


def test_the_intercept_is_that_of_a_weighted_fit_with_an_offset():
    rows = simulated(1500).with_columns(pl.col("risk") / 2)
    found = first_metric(given(rows, weight="w", metrics=["calibration_intercept"]))
    options = {"offset": logit(rows["risk"].to_numpy()), "var_weights": rows["w"].to_numpy()}
    fit = logistic(rows["died"], np.ones(rows.height), **options).fit(cov_type="HC0")
    assert found["value"] == pytest.approx(fit.params[0])
    assert [found["lower"], found["upper"]] == pytest.approx(fit.conf_int()[0], abs=0.003)


def test_the_intercept_nearer_to_zero_is_better():
    rows = simulated(3000).with_columns(low=expit(logit(pl.col("risk")) - 1))
    models = {"right": "given(risk)", "low": "given(low)"}
    result = of.cross_validate(models, rows, "died", metrics=["calibration_intercept"])
    assert result.metrics.filter(model="low")["verdict"][0] == "worse"
    with pytest.raises(of.OutfoldError, match="best at 0"):
        given(rows, loss="calibration_intercept")


def test_every_metric_is_corrected_for_optimism_as_a_plain_loop_would():
    rows, names = simulated(200), [*CLASS_METRICS, "calibration_intercept", "calibration_slope"]
    result = of.cross_validate(
        "died ~ x + w", rows, folds="bootstrap(8)", metrics=names, threshold=0.2
    )
    X, y = sm.add_constant(rows["x", "w"].to_numpy()), rows["died"].to_numpy()

    def figures(trained, scored):
        eta, outcome = X[scored] @ logistic(y[trained], X[trained]).fit().params, y[scored]
        called = expit(eta) >= 0.2
        return np.array(
            [
                called[outcome == 1].mean(),
                1 - called[outcome == 0].mean(),
                outcome[called].mean(),
                np.corrcoef(called, outcome)[0, 1],
                logistic(outcome, np.ones(len(eta)), offset=eta).fit().params[0],
                logistic(outcome, sm.add_constant(eta)).fit().params[1],
            ]
        )

    whole, resamples = slice(None), map(result.scored.study.folds.train, range(8))
    optimism = np.mean([figures(drawn, drawn) - figures(drawn, whole) for drawn in resamples], 0)
    found = [metric["optimism_corrected"] for metric in result.to_dict()["models"][0]["metrics"]]
    assert found == pytest.approx(figures(whole, whole) - optimism, abs=1e-6)


def test_the_calibration_curve_is_lowess():
    rows = simulated(800)
    table = given(rows).exhibit("calibration").table
    curve = sm.nonparametric.lowess(rows["died"], rows["risk"], it=0, xvals=table["expected"])
    assert table["smooth"].to_numpy() == pytest.approx(curve, abs=0.004)


def test_two_classes_are_confused_at_the_given_or_the_learned_threshold():
    rows, models = simulated(600), {"given": "died ~ x", "learned": "threshold(died ~ x + w)"}
    result = of.cross_validate(models, rows, weight="w", threshold=0.1, metrics=CLASS_METRICS[:2])
    table = result.exhibit("confusion").table
    called = result.predictions["given"] >= 0.1
    wanted = metrics.confusion_matrix(rows["died"], called, sample_weight=rows["w"])
    assert table.filter(model="given")["weight"].to_numpy() == pytest.approx(wanted.ravel())
    shares = table.filter(model="learned")["share_of_class"].to_list()
    assert [shares[3], shares[0]] == pytest.approx(
        result.metrics.filter(model="learned")["value"].to_list()
    )
    assert "'learned' learns its threshold" in result.exhibit("confusion").caption


def test_events_are_counted_once_and_without_their_weights():
    rows = simulated(400, sites=2)
    result = of.cross_validate("died ~ x", rows, weight="w", repeats=2, by="site")
    by_site = rows.group_by("site", maintain_order=True).sum()["died"].to_list()
    assert result.exhibit("segments").table["events"].to_list() == by_site
    assert f"400 rows, {sum(by_site)} events, " in str(result)
    assert "events" not in of.cross_validate("x ~ w", rows).to_dict()


def test_a_held_out_site_gets_wilson_s_interval_for_its_sensitivity():
    rows = simulated(600, sites=3)
    options = {"group": "site", "folds": "loo", "by": "site", "threshold": 0.2}
    line = given(rows, metrics=["sensitivity"], **options).exhibit("segments").table[0]
    caught = rows.filter(site=0, died=1)["risk"] >= 0.2
    wanted = proportion_confint(caught.sum(), len(caught), method="wilson")
    assert line["sensitivity_lower", "sensitivity_upper"].row(0) == pytest.approx(wanted, abs=0.002)


@pytest.mark.parametrize(
    ("size", "level", "spread", "options"),
    [
        (150, -2.0, 0.0, {"weight": "w"}),
        (40, -4.0, 0.0, {}),  # A third of these segments have no event.
        (320, -1.5, 1.2, {"group": "site"}),
    ],
    ids=["weighted", "few events", "groups"],
)
def test_the_segments_intervals_cover(size, level, spread, options):
    options = {
        "metrics": ["specificity", "actual_over_expected"],
        "threshold": expit(level),
        **options,
    }
    population = simulated(60_000, level, 60_000, spread, seed=1)
    truth = given(population, interval="none", folds=2, **options).to_dict()["models"][0]
    values = {"cv": truth["cv"]} | {metric["name"]: metric["value"] for metric in truth["metrics"]}
    rows = simulated(80 * size, level, 80 * 8, spread).with_columns(region=pl.col("site") // 8)

    def coverage(**changes):
        table = given(rows, by="region", folds=2, **options | changes).exhibit("segments").table
        return [
            ((table[f"{name}_lower"] <= value) & (value <= table[f"{name}_upper"])).sum() / 80
            for name, value in values.items()
        ]

    assert min(coverage()) >= 0.89
    if "group" in options:
        assert min(coverage(group=None, independent=True)) < 0.7


def test_one_group_among_larger_segments_has_no_interval():
    rows = simulated(600, sites=6)
    table = given(rows, group="site", folds=2, by="site > 0").exhibit("segments").table
    assert table["cv_lower"].is_null().to_list() == [True, False]


def test_censored_rows_count_in_a_segment_as_they_do_in_the_whole():
    rng, rows = np.random.default_rng(1), simulated(500)
    death, leaving = rng.exponential(np.exp(-rows["x"].to_numpy())), rng.exponential(1, 500)
    rows = rows.with_columns(time=np.minimum(death, leaving), died=death < leaving)
    names = ["concordance", "actual_over_expected", "calibration_intercept"]
    result = of.cross_validate("surv(time, died) ~ x", rows, at=0.5, by="site", metrics=names)
    line = result.exhibit("segments").table.row(0, named=True)
    for whole in result.to_dict()["models"][0]["metrics"]:
        found = [line[whole["name"] + end] for end in ("", "_lower", "_upper")]
        assert found[0] == pytest.approx(whole["value"])
        assert found[1:] == pytest.approx([whole["lower"], whole["upper"]], abs=0.02)


def test_a_validation_sets_the_auc_beside_its_promise():
    run = of.cross_validate("died ~ x", simulated(400))
    check = of.validate(run, simulated(400, level=-0.5, seed=1))
    promised = check.to_dict()["validation"]["promised_metrics"]
    assert promised["auc"]["lower"] == run.to_dict()["models"][0]["auc_lower"]
    assert check.metrics.filter(model="saved", name="calibration_intercept")["lower"][0] > 0.4
    assert "against a promised" in check.verdict
    assert "the calibration intercept is" in check.verdict
