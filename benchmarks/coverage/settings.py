"""What is measured: each setting is a population, a pair of models and a way to split."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from . import populations as data
from .populations import Autoregressive, Groups, Rows, Stretches

MANY, SOME, FEW = 500, 300, 200


@dataclass(frozen=True, eq=False)
class Setting:
    """The ``new`` model's error is measured, and its difference from the ``old`` one.

    ``loss`` is the study's, by its name in ``truth``. ``terms`` are coefficients to measure too.
    """

    population: Rows
    old: str | None
    new: str
    loss: str = "mse"
    options: dict = field(default_factory=dict)
    replicates: int = MANY
    terms: tuple[str, ...] = ()

    def using(self, replicates=None, terms=(), **options):
        """Return the same problem under further options of ``cross_validate``."""
        return replace(
            self,
            loss=options.get("loss", self.loss),
            options=self.options | options,
            replicates=replicates or self.replicates,
            terms=terms,
        )

    def against(self, new, replicates):
        """Return the problem of beating this one's new model with another."""
        return replace(self, old=self.new, new=new, replicates=replicates, terms=())


def first(count):
    return "y ~ " + " + ".join(f"x{j}" for j in range(count))


def simulated(size, slopes, kept, tails=None):
    rows = Rows(partial(data.linear, np.array(slopes), tails), size)
    return Setting(rows, first(kept), first(len(slopes)))


def clustered(count, spread):
    groups = Groups(partial(data.clustered, np.array([1, 1, 1, 1, 1, 0.1]), spread), count)
    return Setting(groups, first(5), first(6), options={"group": "group"})


def serial(size, correlation):
    rows = Autoregressive(partial(data.linear, np.array([1, 1, 1, 1, 1, 0.1])), size, correlation)
    return Setting(rows, first(5), first(6), options={"time": "time"})


def survival(rate):
    """Return Cox's model on 500 rows. At the rates 0.2 and 1.4, 14% and 60% have no outcome."""
    old, new = (first(count).replace("y", "surv(t, d)") for count in (3, 5))
    return Setting(Rows(partial(data.censored, rate), 500), old, new, "brier", {"at": 1}, SOME)


def forecast(name, size):
    stretches = Stretches(partial(data.series, name), size)
    return Setting(stretches, "y ~ lag1", "y ~ lag1 + lag2 + lag3", "mse", {"time": "time"}, FEW)


POISSON, EVENT = {"family": "poisson", "exposure": "expo"}, {"family": "binomial"}
DRIVER, POLICY = "y ~ ageph + bm", "y ~ ageph + bm + power + agec + fuel + sex + long + lat"
CAR = "y ~ veh_body + veh_age + agecat + gender + exposure"
claims = partial(data.belgian, pl.col("nclaims"))
has_claim = partial(data.belgian, (pl.col("nclaims") > 0).cast(int))
has_extra_cover = partial(data.belgian, (pl.col("coverage") != "TPL").cast(int))

# The last predictor gains about as much as it costs to estimate: hard for a paired test.
TIE = simulated(200, [1] * 5 + [200**-0.5], 5)
OVERFIT = simulated(80, [1] * 10 + [0.2] * 10, 10)
AUTO = Setting(Rows(data.fuel_economy, 100), "y ~ horsepower", "y ~ horsepower + I(horsepower^2)")
CARS = Setting(Rows(data.car_values, 500), "y ~ veh_age", CAR)
TREE = CARS.against(f"tree({CAR}, max_depth=5, min_samples_leaf=5)", SOME)
COUNTS = Setting(Rows(claims, 2000), DRIVER, POLICY, "poisson", POISSON, SOME)
COVER = Setting(Rows(has_extra_cover, 300), "y ~ agec", POLICY, "binomial", EVENT, SOME)
RARE = Setting(Rows(has_claim, 500), DRIVER, POLICY, "binomial", EVENT, SOME)
SIZES = Setting(
    Rows(data.claim_sizes, 300), "y ~ 1", "y ~ AGE + GENDER", "gamma", {"family": "gamma"}, SOME
)
POSTCODES = replace(COUNTS, population=Groups(claims, 50)).using(group="group")
PANEL = Setting(
    Groups(data.property_policies, 100),
    "y ~ LnCoverage",
    "y ~ LnCoverage + lnDeduct + NoClaimCredit + Fire5",
    "binomial",
    EVENT | {"group": "group"},
    SOME,
)
LIGHT, HEAVY = survival(0.2), survival(1.4)
PROBLEMS = {"tie": TIE, "overfit": OVERFIT, "auto": AUTO, "tree": TREE, "counts": COUNTS}


def under(names=tuple(PROBLEMS), **options):
    return {name: PROBLEMS[name].using(**options) for name in names}


FAMILIES = {
    "10 folds": under()
    | {
        "large": simulated(1000, [1] * 19 + [0.1], 19),
        "cars": CARS.using(terms=("veh_age", "veh_body[STNWG]")),
        "french": Setting(
            Rows(data.french, 3000),
            "y ~ BonusMalus + DrivAge",
            "y ~ BonusMalus + DrivAge + log(Density)",
            "poisson",
            POISSON | {"exposure": "Exposure"},
            SOME,
            ("BonusMalus", "log(Density)"),
        ),
    },
    "Heavy tails": {
        "student": simulated(200, [1] * 4 + [0.2], 4, tails=3).using(terms=("x0",)),
        "gamma": SIZES.using(terms=("AGE", "GENDER[M]")),
        "tweedie": Setting(
            Rows(partial(data.belgian, pl.col("amount")), 3000),
            "y ~ bm",
            "y ~ bm + ageph + power",
            "tweedie",
            POISSON | {"family": "tweedie(1.5)"},
            SOME,
            ("bm", "ageph"),
        ),
    },
    "5 folds": under(folds=5),
    "3 folds": under(folds=3),
    "2 folds": under(folds=2),
    "Leave-one-out, 40 folds": under(("tie", "overfit", "auto"), folds="loo")
    | {f"{name}, 40": one for name, one in under(("tie", "auto"), folds=40).items()}
    | {"tree, 40": TREE.using(FEW, folds=40)},
    "Stratified, repeated": {
        "cover": COVER.using(terms=("(Intercept)", "agec")),
        "rare": RARE.using(terms=("(Intercept)", "bm")),
        "auto": AUTO.using(folds="kfold(10, stratify=response)", terms=("horsepower",)),
        "tie, repeated": TIE.using(SOME, repeats=5),
        "tree, repeated": TREE.using(FEW, folds=5, repeats=3),
    },
    "Boosters": {
        "counts": COUNTS.against(f"lightgbm({POLICY})", FEW),
        "cars": CARS.against(f"lightgbm({CAR})", FEW),
        "cover": COVER.against(f"boost({POLICY}, max_iter=30)", FEW).using(folds=5),
    },
    "Tuned, smooth": {
        "lasso": OVERFIT.against(f"lasso({first(20)})", FEW),
        "tree": CARS.against(f"tune(tree({CAR}, max_depth={{2, 4, 6}}), folds=3)", FEW),
        "smooth auto": AUTO.against("y ~ s(horsepower)", SOME),
        "smooth cover": replace(COVER, new="y ~ s(agec)").using(FEW),
    },
    "Groups": {
        "equal": clustered(50, 0),
        "unequal": clustered(50, 1).using(terms=("x0", "x5")),
        "8 sites": clustered(8, 0.5).using(folds="loo", terms=("x0",)),
        "postcodes": POSTCODES.using(terms=("bm", "long")),
        "panel": PANEL.using(terms=("LnCoverage",)),
    },
    "AUC, Gini": {
        "cover": COVER.using(loss="auc"),
        "rare": RARE.using(loss="auc"),
        "rare, 3 folds": RARE.using(loss="auc", folds=3),
        "tree": COVER.against(f"tree({POLICY}, max_depth=4)", SOME).using(loss="auc"),
        "panel": PANEL.using(FEW, loss="auc"),
        "counts": COUNTS.using(loss="gini"),
    },
    "Other metrics": {
        "cover": COVER.using(
            metrics=["brier", "accuracy", "f1", "average_precision", "calibration_slope"]
        ),
        "cars": CARS.using(SOME, metrics=["mae", "r2", "actual_over_expected"]),
    },
    "Censored": {
        "light": LIGHT.using(terms=("x0",)),
        "heavy": HEAVY.using(terms=("x0",)),
        "light, others": LIGHT.using(FEW, metrics=["auc", "actual_over_expected"]),
        "heavy, others": HEAVY.using(FEW, metrics=["auc", "actual_over_expected"]),
        "heavy, tree": HEAVY.against(f"tree({HEAVY.new}, max_depth=3)", FEW),
    },
    "Bootstrap": under(("tie", "overfit", "auto"), replicates=SOME, folds="bootstrap(50)")
    | under(("tree",), replicates=FEW, folds="bootstrap(50)")
    | {"auc": COVER.using(FEW, loss="auc", folds="bootstrap(30)")},
    "Holdout": under(folds="holdout(0.3)") | {"auc": COVER.using(loss="auc", folds="holdout(0.3)")},
    "Rolling, simulated": {
        "0.7": serial(500, 0.7),
        "0.9": serial(500, 0.9),
        "short": serial(100, 0.7),
    },
    "Rolling, real": {
        "sunspots": forecast("sunspots", 80),
        "el nino": forecast("elnino", 120),
        "co2": forecast("co2", 200),
    },
}
# The published intervals for one error, on the model that overfits.
FAMILIES |= {
    method: {"overfit": replace(OVERFIT, old=None).using(replicates, interval=method)}
    for method, replicates in {
        "wald": MANY,
        "plain_hall": MANY,
        "fold_t": MANY,
        "corrected_t": MANY,
        "nested": FEW,
        "nested_hall": FEW,
    }.items()
}
