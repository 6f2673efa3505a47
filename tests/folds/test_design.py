"""A fold design says only what is true of its splits, and is all that a new scheme must state."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from small_study import TABLE, plan

import outfold as of
from outfold.folds.catalogue import SCHEMES, word_of
from outfold.folds.design import K_FOLDS
from outfold.folds.folds import Folds, Partition
from outfold.folds.scheme import Scheme
from outfold.inference.intervals import choose_method

OUR_SCHEMES = [
    {"folds": "kfold(4, repeats=2)"},
    {"folds": "loo"},
    {"folds": "holdout(0.25)"},
    {"folds": "bootstrap(5)"},
    {"folds": "rolling", "time": "t"},
]
USERS_SPLITS = [
    {"folds": "column(f)"},
    {"folds": KFold(3)},
    {"folds": ShuffleSplit(4, random_state=0)},
    {"folds": ShuffleSplit(1, random_state=0)},
    {"folds": TimeSeriesSplit(3), "time": "t"},
]


@pytest.mark.parametrize("options", OUR_SCHEMES + USERS_SPLITS, ids=str)
def test_a_design_describes_its_splits(options):
    folds, time = plan("y ~ 1", **options).folds, TABLE["t"].to_numpy()
    pairs = [(folds.train(split), folds.held_out(split)) for split in range(folds.count)]
    times_held_out = np.bincount(np.concatenate([held for _, held in pairs]), minlength=len(time))
    design = folds.design
    assert design.exhaustive == (times_held_out == folds.repeats).all()
    assert design.leaves_one_out == all(len(held) == 1 for _, held in pairs)
    assert design.resamples == any(len(set(train)) < len(train) for train, _ in pairs)
    assert design.is_single_split == (len(pairs) == 1)
    assert design.follows_time == all(time[train].max() < time[held].min() for train, held in pairs)
    assert all(choose_method(name, design).title for name in design.intervals)


@pytest.mark.parametrize("options", OUR_SCHEMES, ids=str)
def test_a_recorded_scheme_gives_back_its_design(options):
    study = plan("y ~ 1", **options)
    assert SCHEMES[word_of(study.scheme)].design == study.folds.design


@pytest.mark.parametrize("options", USERS_SPLITS, ids=str)
def test_the_text_of_a_users_splits_claims_no_design(options):
    word = word_of(plan("y ~ 1", **options).scheme)
    assert word is None or SCHEMES[word].design is None


@dataclass(frozen=True)
class InTurn(Scheme):
    """Deals the rows into k folds in their order."""

    k: int = 5

    design = K_FOLDS

    def __str__(self):
        return f"in_turn({self.k})"

    def realise(self, data, seed):
        return Folds((Partition(np.arange(len(data)) % self.k, self.k),), self.design, str(self))


def test_a_new_scheme_needs_only_its_class_and_its_listing(monkeypatch, tmp_path):
    monkeypatch.setitem(SCHEMES, "in_turn", InTurn)
    models, labelled = ["y ~ 1", "y ~ x"], TABLE.with_columns(turn=np.arange(len(TABLE)) % 4)
    expected = of.cross_validate(models, labelled, folds="column(turn)").to_dict()["models"]
    for name, folds in {"text": "in_turn(4)", "python": InTurn(4)}.items():
        result = of.cross_validate(models, TABLE, folds=folds, out=tmp_path / name)
        assert "4 folds" in str(result)
        assert result.to_dict()["folds"]["scheme"] == "in_turn(4)"
        for model, wanted in zip(
            of.load(tmp_path / name).to_dict()["models"], expected, strict=True
        ):
            for key in ("cv", "lower", "upper"):
                assert model[key] == pytest.approx(wanted[key])


def test_a_new_scheme_is_named_in_the_heading(monkeypatch):
    monkeypatch.setitem(SCHEMES, "in_turn", InTurn)
    assert "4 folds by in_turn(4)" in str(of.cross_validate("y ~ x", TABLE, folds="in_turn(4)"))


def test_a_new_scheme_that_splits_groups_is_refused():
    pairs = TABLE.with_columns(pair=np.arange(len(TABLE)) // 2)
    with pytest.raises(of.OutfoldError, match=r"in_turn\(4\) splits \d+ groups of 'pair'"):
        of.cross_validate("y ~ x", pairs, folds=InTurn(4), group="pair")
