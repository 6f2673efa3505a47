"""From each fold's coefficients to held-out predictions and training losses, in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from outfold.arrays import Mask, Matrix
from outfold.engine.learner import Choices
from outfold.engine.shortcut import Job
from outfold.folds.folds import Batch
from outfold.formula.encoder import Encoder
from outfold.models.linear import LinearFit
from outfold.solvers.glm import Problem
from outfold.solvers.solution import Solution
from outfold.solvers.threads import share_out


@dataclass(frozen=True, eq=False)
class SplitFits:
    """One split's solution for each model of a job.

    ``deviances``, if the solver has them, holds each model's total on the training rows and on
    all rows. Selected or penalised fits are not ``maximised``, and have no AIC.
    """

    solutions: Sequence[Solution]
    deviances: Matrix | None = None
    choices: Sequence[Choices] = ()
    maximised: bool = True


@dataclass(frozen=True, eq=False)
class Recorder:
    """Fills in a job's outcomes from fits on the shared design."""

    job: Job
    encoder: Encoder
    problem: Problem

    def record(self, batch: Batch, fits: Mapping[int, SplitFits]) -> None:
        """Store the fits, which are keyed by their position in the batch."""
        if not fits:
            return
        job, places = self.job, list(fits)
        splits, train = batch.splits[places], batch.cells.train[places]
        models = [self._models(batch, place, fits[place]) for place in places]
        deviances = [fits[place].deviances for place in places]
        own_loss = job.setting.loss.is_deviance_of(self.problem.objective.family)
        known = own_loss and not self.encoder.formula.log_response
        known = known and all(d is not None and np.isfinite(d).all() for d in deviances)
        totals, fitted = self._scan(batch, places, models, with_losses=job.detail and not known)
        weight = np.bincount(batch.cells.labels, self.problem.weight, batch.cells.count)
        for at, split in enumerate(splits.tolist()):
            own = deviances[at] if known else totals[at]
            assert own is not None
            means = own / [weight[train[at]].sum(), weight.sum()]
            for outcome, model, mean in zip(job.outcomes, models[at], means.tolist(), strict=True):
                outcome.pending[split] = False
                if job.detail:
                    outcome.train_losses[split], outcome.overall_losses[split] = mean
                    if outcome.keeps_coefficients(split):
                        outcome.coefficients[split] = model.coefficients()
                    if model.chosen:
                        outcome.choices[split] = model.chosen
            if split == job.folds.count:
                for outcome, model, values in zip(job.outcomes, models[at], fitted, strict=False):
                    outcome.likelihood = model.likelihood(job.data, values)
            elif job.detail and any(model.solution.unseen is not None for model in models[at]):
                self._remark(split, models[at])
        job.advance(len(places))

    def _models(self, batch: Batch, place: int, fits: SplitFits) -> list[LinearFit]:
        train = None
        if self.encoder.formula.log_response:
            train = np.flatnonzero(batch.cells.train[place][batch.cells.labels])
        loss, choices = self.job.setting.loss, fits.choices or [{}] * len(fits.solutions)
        models = (LinearFit.of(self.encoder, self.problem, s, loss, train) for s in fits.solutions)
        return [
            replace(model, maximised=fits.maximised, chosen=chosen)
            for model, chosen in zip(models, choices, strict=True)
        ]

    def _remark(self, split: int, models: Sequence[LinearFit]) -> None:
        held_out = self.job.folds.held_out(split)
        design, rows = (
            self.problem.design.take(held_out),
            self.job.data.features.select(()).take(held_out),
        )
        for outcome, model in zip(self.job.outcomes, models, strict=True):
            outcome.remarks += model.remarks(design, rows, np.zeros(len(held_out)))

    def _scan(
        self, batch: Batch, places: list[int], models: list[list[LinearFit]], *, with_losses: bool
    ) -> tuple[Matrix, Matrix]:
        """Write held-out predictions; return any losses, and the fitted values of all rows."""
        job, problem, data = self.job, self.problem, self.job.data
        splits, held = batch.splits[places].tolist(), batch.held[places]
        coefficients = np.array([[model.solution.coefficients for model in own] for own in models])
        smearing = np.array([[model.smearing or 1.0 for model in own] for own in models])[..., None]
        needs_fitted = splits[-1] == job.folds.count and models[-1][0].maximised
        fitted = np.empty((len(job.outcomes) * needs_fitted, len(data)))

        def means(eta: Matrix, factors: Matrix) -> Matrix:
            if self.encoder.formula.log_response:
                return np.exp(eta) * factors
            return problem.objective.link.mean(eta)

        def scan(blocks: Iterator[slice]) -> Matrix:
            losses = np.zeros((*coefficients.shape[:2], batch.cells.count))
            for block in blocks:
                for cell, rows, packed in batch.cells.pieces(problem.design, block):
                    for at in range(len(splits)):
                        is_whole = needs_fitted and at == len(splits) - 1
                        if not (held[at, cell] or is_whole or with_losses):
                            continue
                        eta = problem.with_offset(packed.times(coefficients[at]), rows)
                        values = means(eta, smearing[at])
                        if is_whole:
                            fitted[:, rows] = values
                        elif held[at, cell]:
                            entries, scored = job.folds.entries(splits[at], rows)
                            for outcome, own in zip(job.outcomes, values, strict=True):
                                outcome.predicted[entries] = own[scored]
                        if with_losses:
                            y, weight = data.response[rows], data.weight[rows]
                            per_row = [job.setting.loss.per_row(y, own) for own in values]
                            losses[at, :, cell] += np.array(per_row) @ weight
            return losses

        work = problem.design.size * problem.design.row_cost * (job.setting.loss.function is None)
        losses: Matrix = np.sum(share_out(scan, problem.design.blocks(), work), axis=0)
        on_train = losses.sum(axis=2, where=batch.cells.train[places][:, None])
        return np.stack([on_train, losses.sum(axis=2)], axis=2), fitted


def train_and_overall(by_cell: Matrix, train: Mask) -> Matrix:
    """Return each row's total over the training cells, and over all cells."""
    return np.column_stack([by_cell.sum(axis=1, where=train), by_cell.sum(axis=1)])
