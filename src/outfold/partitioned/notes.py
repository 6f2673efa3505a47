"""Notes on a partitioned study's rows and fits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from outfold.engine.outcome import OutOfFold
from outfold.errors import counted
from outfold.partitioned.fold_rules import Hashed
from outfold.partitioned.loader import features_of
from outfold.partitioned.losses import Remarks, Totals
from outfold.partitioned.planning import Plan
from outfold.partitioned.survey import ROW
from outfold.study.notes import fit_notes, study_notes
from outfold.study.schema import Note


def partitioned_notes(
    plan: Plan, outcomes: Sequence[OutOfFold], totals: Mapping[int, Totals], remarks: Remarks
) -> list[Note]:
    """Return the notes that a run in memory would have, and one on what differs from it."""
    study, notes = plan.study, []
    if (where := study.options.where) is not None:
        met, total = plan.used + study.dropped.total, counted(plan.source.rows, "row")
        notes.append(Note(code="where", message=f"{met:,} of {total} meet {where}."))
    # Filling is not on offer here, and the stand-in's size is not the data's.
    notes += study_notes(replace(study, options=replace(study.options, where=None, missing="fill")))
    notes.append(_how_it_ran(plan))
    named = features_of(remarks.rows, remarks.rows.columns[1:])
    named = replace(named, rows=remarks.rows[ROW].to_numpy())
    on_named = study.on(replace(study.data.take(slice(0)), features=named))
    for place, outcome in enumerate(outcomes):
        remarked = replace(outcome, remarks=remarks.by_place.get(place, []))
        notes += fit_notes(on_named, place, remarked)
        if place in totals and (count := totals[place].infinite):
            message = (
                f"Its loss is infinite, so it ranks last: {counted(count, 'held-out outcome')} "
                "could not happen under its prediction. Use a model that stays in range."
            )
            notes.append(
                Note(code="infinite_loss", message=message, model=study.candidates[place].name)
            )
    if not remarks.complete:
        message = "So many rows were unusual that the counts above cover only the first partitions."
        notes.append(Note(code="partial_counts", message=message))
    return notes


def _how_it_ran(plan: Plan) -> Note:
    message = f"The rows were read in {counted(len(plan.rows.parts), 'partition')}."
    if isinstance(plan.study.rule, Hashed):
        message += " Folds come from a seeded hash, so they differ from those of a run in memory."
    message += " No leak checks were made: for those, run 'outfold audit' on a sample."
    return Note(code="partitioned", message=message)
