"""The work of ``outfold predict`` and ``outfold tariff``: pricing a file, and exporting a table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from outfold.api.result import Result
from outfold.api.saved_runs import SavedRun, load
from outfold.base.errors import DataError, ModelError, OutfoldError, counted, list_some, shorten
from outfold.base.reasons import Unavailable
from outfold.data.files.reading import user_path
from outfold.data.new_rows import NewRows
from outfold.data.target import target_kind
from outfold.display.blocks import Block, blocks_text
from outfold.display.text import paragraph
from outfold.engine.fitted import NOT_LINEAR
from outfold.final.fitted_model import FittedModel
from outfold.final.rating_table import no_rating_table
from outfold.models.given import IS_GIVEN, Given
from outfold.models.model import Model, OpenModel
from outfold.options.reading import ReadOptions
from outfold.report.exhibits.dislocation import (
    BY_CHANGE,
    NO_OLD_PRICE,
    PRICE_CHANGES,
    describe_total,
)
from outfold.report.reproduce import provenance
from outfold.storage.exports import FrameFile, print_csv
from outfold.storage.run_folder import RUN
from outfold.storage.tariff_reading import is_tariff_file, read_tariff, without_unused_inputs
from outfold.storage.tariff_writing import TariffFile
from outfold.summary.schema import ModelSummary

_DISLOCATION = "Dislocation"
_COMPARE_A_GLM = "Compare a GLM too: s(), band() and random() terms all have tables."


def predict_file(
    source: str,
    new: str,
    *,
    model: str | None,
    data: str | None,
    exposure: str | None,
    at: float | None,
    reading: Mapping[str, Any],
    out: str | None,
    overwrite: bool,
) -> str:
    """Write or print a file's rows with their predictions, and return what was done, with notes.

    The ``source`` is a saved run's folder, or a tariff's file.
    """
    result = None if is_tariff_file(source) else load(source)
    if result is None and (model or data):
        raise OutfoldError(
            "A rating table is one model, and needs no data. Remove --model and --data."
        )
    write = print_csv
    if out is not None:
        inputs = [new, data, source if result is None else result.backing.data_file]
        (target := FrameFile(user_path(out), inputs, overwrite)).check()
        write = target.write
    rows, threshold = NewRows.load(new, ReadOptions(**reading)), None
    if result is None:
        fitted = without_unused_inputs(read_tariff(source))
        how = f"the rating table in {source}"
    else:
        fitted = result.refit(model, data=data)
        fit = "as it was fitted" if _saved_run(result).holds(fitted.name) else "refitted"
        how = f"{fitted.name}, {fit} on {counted(fitted.rows, 'row')}"
        threshold = result.summary.get("threshold")
    if at is not None:  # The study's threshold is for the risk by its own horizon.
        fitted, threshold = fitted.at_horizon(at), None
    scored, notes = score_rows(fitted, rows, exposure, threshold)
    write(scored)
    lines = (paragraph(f"- {note}", "  ") for note in (*fitted.fitted.file_notes, *notes))
    done = [f"Scored {counted(scored.height, 'row')} with {how}.", *fitted.horizon_notes]
    return "\n".join([paragraph(" ".join(done)), *lines])


def _saved_run(result: Result) -> SavedRun:
    assert isinstance(result.backing, SavedRun)
    return result.backing


def score_rows(
    model: FittedModel, rows: NewRows, exposure: str | None, threshold: float | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return every row as written, with its position and its prediction; and notes on odd ones.

    ``exposure`` is a number or a column, in place of the one that the model was fitted with.
    The class is added if the model learned a threshold, or else if the study had a ``threshold``.
    """
    if exposure is not None and model.exposure is None:
        raise DataError(f"The model {model.name!r} has no exposure. Remove --exposure.")
    number = pl.Series([exposure], dtype=pl.String).cast(pl.Float64, strict=False).item()
    values, notes = model.predict_rows(rows, exposure if number is None else number)
    written = rows.as_written()
    name = _unused_name("prediction", written)
    kind = target_kind(model.classes)
    columns = kind.prediction_columns(name, values)
    if isinstance(kind.event, str):  # A class that is a number or True needs no explaining.
        notes.insert(0, f"The prediction is the probability of {shorten(kind.event)!r}.")
    added = pl.DataFrame(columns, nan_to_null=True)
    if model.fitted.threshold is not None:
        threshold = model.fitted.threshold
    if threshold is not None:
        chances = values if model.exposure is None else model.predict_rows(rows, 1)[0]
        added = added.with_columns(
            model.called_classes(chances, threshold).alias(_unused_name("class", written))
        )
    return written.with_row_index(_unused_name("row", written)).hstack(added), [*rows.notes, *notes]


def _unused_name(name: str, frame: pl.DataFrame) -> str:
    """Return a name that no column has, alone or before a class, as in ``prediction:yes``."""
    while any(column == name or column.startswith(f"{name}:") for column in frame.columns):
        name += "_"
    return name


def export_tariff(
    folder: str,
    *,
    model: str | None,
    data: str | None,
    base: Sequence[str],
    bands: Sequence[str],
    step: float | None,
    out: str | None,
    overwrite: bool,
) -> str:
    """Write a saved run's rating table to any ``out``, and return the text to print.

    ``base`` and ``bands`` are as typed: ``age=40``.
    """
    result, target = load(folder), None
    if out is not None:
        inputs = [data, result.backing.data_file, user_path(folder) / RUN]
        (target := TariffFile(user_path(out), inputs, overwrite)).check()
    fitted, counts = _model_to_tabulate(result, model, data), _band_counts(bands)
    if (counts or step is not None) and fitted.training is None:
        # The training rows show what these choices add to the loss.
        fitted = replace(fitted, training=_saved_run(result).training(fitted, data))
    rating = fitted.rating_table(_base_levels(base, fitted.inputs), counts, step)
    facts, blocks = _source_facts(result, fitted), list(rating.blocks(tables=target is None))
    if _DISLOCATION in facts:
        blocks.append(Block(_DISLOCATION, facts[_DISLOCATION]))
    closing = "For every line, add: --out rates.xlsx"
    if target is not None:
        target.write(rating, fitted, facts)
        closing = paragraph(f"Wrote {counted(len(rating.frames), 'table')} to {out}.")
    return f"{blocks_text(blocks)}\n\n{closing}"


def _band_counts(pairs: Sequence[str]) -> dict[str, int]:
    """Return the number of bands for each column or term."""
    counts: dict[str, int] = {}
    for pair in pairs:
        name, _, count = pair.rpartition("=")
        if not (name and count.strip().isdecimal()):
            raise OutfoldError(
                f"--bands {shorten(pair)!r} lacks a column or a count, as in --bands age=8."
            )
        if name in counts:
            raise OutfoldError(f"--bands gives {shorten(name)!r} twice. Remove one.")
        counts[name] = int(count)
    return counts


def _base_levels(pairs: Sequence[str], columns: Collection[str]) -> dict[str, str]:
    """Return the value of each column. Both may hold an equals sign."""
    levels: dict[str, str] = {}
    for pair in pairs:
        known = (column for column in columns if pair.startswith(f"{column}="))
        name = max(known, key=len, default=pair.partition("=")[0])
        if name in ("", pair):
            raise OutfoldError(
                f"--base {shorten(pair)!r} lacks a column or a value. Write it as in --base age=40."
            )
        if name in levels:
            raise OutfoldError(f"--base gives {shorten(name)!r} twice. Remove one.")
        levels[name] = pair.removeprefix(f"{name}=")
    return levels


def _model_to_tabulate(result: Result, name: str | None, data: Any) -> FittedModel:
    """Return the named model or else the best, refusing with no refit one that has no table."""
    run = _saved_run(result)
    models = {model["name"]: model for model in result.summary["models"]}
    name = result.model_to_use(name)
    if (why := _why_no_table(run, models[name])) is None:
        fitted = result.refit(name, data=data)
        if not isinstance(fitted.additive, Unavailable):
            return fitted
        why = fitted.additive
    others = [rival for rival in models if rival != name and not _why_no_table(run, models[rival])]
    remedy = f"With --model, try {list_some(others)}." if others else _COMPARE_A_GLM
    raise ModelError(f"{no_rating_table(name, why)} {remedy}")


def _why_no_table(run: SavedRun, model: ModelSummary) -> Unavailable | None:
    """Return why a model has no table, where its saved fit or its text shows that."""
    if run.holds(model["name"]):
        additive = run.refit(model["name"], None).additive
        return additive if isinstance(additive, Unavailable) else None
    if model["coefficients"]:
        return None
    recorded = run.recorded_model(model["name"])
    if isinstance(recorded, Given):
        return IS_GIVEN
    return NOT_LINEAR if recorded is None or _has_nonlinear_part(recorded) else None


def _has_nonlinear_part(model: Model) -> bool:
    inner = (part for part in model.parts if isinstance(part, Model))
    # Only the models of other libraries pass options on.
    return isinstance(model, OpenModel) or any(map(_has_nonlinear_part, inner))


def _source_facts(result: Result, model: FittedModel) -> dict[str, str]:
    """Return what a reviewer needs to know of where a rating table came from."""
    summary, roles = result.summary, result.summary["roles"]
    model_summary = next(line for line in summary["models"] if line["name"] == model.name)
    weighted = " times ".join(roles[role] for role in ("exposure", "weight") if role in roles)
    facts = {
        "Model": model.text,
        "Predicts": roles["response"]
        if (event := target_kind(model.classes).event) is None
        else f"the chance that {roles['response']} is {event}",
        "Weight": f"The total {weighted} of a line's training rows"
        if weighted
        else "A line's training rows",
        "Fitted to": f"{model.rows:,} rows",
    }
    if model.choices:
        facts["Chosen in fitting"] = ". ".join(model.choice_lines())
    if model_summary["cv"] is not None:
        facts["Validated"] = (
            f"{summary['loss_title']}: {model_summary['cv']:.6g}, by {summary['folds']['scheme']}"
        )
    if (changes := _price_changes(result, model.name)) is not None:
        facts[_DISLOCATION] = changes
    if result.verdict:
        facts["The run's verdict"] = result.verdict
    return facts | provenance(result.record)


def _price_changes(result: Result, name: str) -> str | None:
    """Return how far the model would move the baseline's prices, if the run holds that."""
    if (table := result.backing.tables(result.summary).get(PRICE_CHANGES)) is None:
        return None
    if (bands := table.filter(model=name, by=BY_CHANGE)).is_empty():
        return None
    exposure = bands["exposure"].sum()
    shares = (
        f"{weight / exposure:.1%} "
        + ("had no old price" if segment == NO_OLD_PRICE else f"moves {segment}")
        for segment, weight in bands.select("segment", "exposure").iter_rows()
    )
    total = describe_total(bands, result.summary)
    return f"From {bands['baseline'][0]!r}. {total} Of the weight, {', '.join(shares)}."
