"""From each fold's coefficients to held-out predictions and training losses, in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from outfold.arrays import Integers, Mask, Matrix, totals_by
from outfold.engine.learner import Choices
from outfold.engine.shortcut import Job
from outfold.folds.folds import Batch
from outfold.models.linear import LinearFit
from outfold.solvers.glm import Problem
from outfold.solvers.likelihood import Likelihood, least_squares_sums, likelihood_from
from outfold.solvers.solution import Solution
from outfold.solvers.sparse_fits import SparseFits
from outfold.terms.encoder import Encoder
from outfold.threads import share_out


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
        job = self.job
        models = {place: self._models(batch, place, own) for place, own in fits.items()}
        totals = {place: self._known_losses(own) for place, own in fits.items()}
        unknown = {place for place, own in totals.items() if own is None and job.detail}
        if (
            unknown
            or self.encoder.formula.log_response
            or not self._predict_by_lookup(batch, models)
        ):
            totals |= self._scan(batch, models, unknown)
        weight = totals_by(batch.cells.labels, self.problem.weight, batch.cells.count)
        for place, own in models.items():
            split, total = int(batch.splits[place]), totals[place]
            for outcome in job.outcomes:
                outcome.pending[split] = False
            if job.detail and total is not None:
                means = total / [weight @ batch.cells.train[place], weight.sum()]
                self._record_detail(split, own, means, fits[place])
        job.advance(len(fits))

    def _record_detail(
        self, split: int, models: Sequence[LinearFit], losses: Matrix, fits: SplitFits
    ) -> None:
        job, is_whole = self.job, split == self.job.folds.count
        for outcome, model, own in zip(job.outcomes, models, losses.tolist(), strict=True):
            outcome.train_losses[split], outcome.overall_losses[split] = own
            if outcome.keeps_coefficients(split):
                outcome.coefficients[split] = model.coefficients()
            if model.chosen:
                outcome.choices[split] = model.chosen
            if is_whole and model.maximised:
                outcome.likelihood = self._likelihood(model, fits)
        if not is_whole and any(model.solution.unseen is not None for model in models):
            held_out = job.folds.held_out(split)
            design, rows = self.problem.design.take(held_out), job.data.features.select(())
            for outcome, model in zip(job.outcomes, models, strict=True):
                outcome.remarks += model.remarks(design, rows.take(held_out), np.zeros(design.size))

    def _likelihood(self, model: LinearFit, fits: SplitFits) -> Likelihood | None:
        problem, deviance = self.problem, np.nan if fits.deviances is None else fits.deviances[0, 0]
        if problem.objective.is_least_squares and model.smearing is None and np.isfinite(deviance):
            sums = least_squares_sums(problem.weight, deviance)
            return likelihood_from(problem.objective.family, sums, model.solution.rank or 0)
        fitted = model.mean(problem.with_offset(problem.design.times(model.solution.coefficients)))
        return model.likelihood(self.job.data, fitted)

    def _known_losses(self, fits: SplitFits) -> Matrix | None:
        """Return the solver's deviances, if they are the study's losses of the predictions."""
        same_loss = self.job.setting.loss.is_deviance_of(self.problem.objective.family)
        if not same_loss or self.encoder.formula.log_response or fits.deviances is None:
            return None
        refilled = any(solution.unseen is not None for solution in fits.solutions)
        return None if refilled or not np.isfinite(fits.deviances).all() else fits.deviances

    def _models(self, batch: Batch, place: int, fits: SplitFits) -> list[LinearFit]:
        train = None
        if self.encoder.formula.log_response:
            train = np.flatnonzero(batch.cells.train[place][batch.cells.labels])
        loss, choices = self.job.setting.loss, fits.choices or [{}] * len(fits.solutions)
        return [
            LinearFit.of(self.encoder, self.problem, solution, loss, train, fits.maximised, chosen)
            for solution, chosen in zip(fits.solutions, choices, strict=True)
        ]

    def _predict_by_lookup(self, batch: Batch, models: Mapping[int, Sequence[LinearFit]]) -> bool:
        """Predict each row by its own fold's fit, if one model's folds cover all the rows."""
        job, problem = self.job, self.problem
        folds = [place for place in models if batch.held[place].any()]
        if not job.folds.exhaustive or len(job.outcomes) > 1 or len(folds) < batch.cells.count:
            return False
        by_cell = np.empty((batch.cells.count, problem.design.width))
        by_cell[batch.held[folds].argmax(axis=1)] = [
            models[p][0].solution.coefficients for p in folds
        ]
        eta = problem.with_offset(problem.design.times_by_cell(by_cell, batch.cells.labels))
        start = job.folds.repeat_and_fold(batch.splits[folds[0]])[0] * len(eta)
        job.outcomes[0].predicted[start : start + len(eta)] = problem.objective.link.mean(eta)
        return True

    def _scan(
        self, batch: Batch, models: Mapping[int, Sequence[LinearFit]], with_losses: set[int]
    ) -> dict[int, Matrix]:
        """Write held-out predictions, and return the asked-for totals of the loss."""
        job, problem, data = self.job, self.problem, self.job.data
        coefficients = {
            p: SparseFits(np.array([m.solution.coefficients for m in own]))
            for p, own in models.items()
        }
        smearing = {p: np.array([[m.smearing or 1.0] for m in own]) for p, own in models.items()}
        needed = [[p for p in models if held[p] or p in with_losses] for held in batch.held.T]

        def scan(blocks: Iterator[slice]) -> Matrix:
            losses = np.zeros((len(batch.splits), len(job.outcomes), batch.cells.count))
            for block in blocks:
                held_out: list[tuple[Integers, Matrix]] = []
                for cell, rows, packed in batch.cells.pieces(problem.design, block):
                    for place in needed[cell]:
                        eta = problem.with_offset(coefficients[place].times(packed), rows)
                        if self.encoder.formula.log_response:
                            values = np.exp(eta) * smearing[place]
                        else:
                            values = problem.objective.link.mean(eta)
                        if batch.held[place, cell]:
                            entries, scored = job.folds.entries(batch.splits[place], rows)
                            held_out.append((entries, values[:, scored]))
                        if place in with_losses:
                            y, weight = data.response[rows], data.weight[rows]
                            per_row = [job.setting.loss.per_row(y, own) for own in values]
                            losses[place, :, cell] += np.array(per_row) @ weight
                self._write(held_out)
            return losses

        # With many models, long blocks keep each write worth its call. A user's loss may not
        # be safe on threads.
        design, models_per_row = problem.design, len(job.outcomes)
        blocks = design.blocks(max(design.row_cost // min(models_per_row, 4), models_per_row))
        work = (
            design.size * (design.row_cost + models_per_row) * (job.setting.loss.function is None)
        )
        losses = np.sum(share_out(scan, blocks, work), axis=0)
        return {p: train_and_overall(losses[p], batch.cells.train[p]) for p in with_losses}

    def _write(self, held_out: Sequence[tuple[Integers, Matrix]]) -> None:
        """Store a block's predictions, all folds together: their entries interleave."""
        if held_out:
            entries = np.concatenate([own for own, _ in held_out])
            for at, outcome in enumerate(self.job.outcomes):
                outcome.predicted[entries] = np.concatenate([own[at] for _, own in held_out])


def train_and_overall(by_cell: Matrix, train: Mask) -> Matrix:
    """Return each row's total over the training cells, and over all cells."""
    return np.column_stack([by_cell.sum(axis=1, where=train), by_cell.sum(axis=1)])
