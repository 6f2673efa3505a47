"""``models.zip``: a run's final models as JSON and arrays, each with prices to check it by."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.serialization import MOST_REUSE
from outfold.data.columns import Column, Factor
from outfold.data.training_columns import TrainingColumn
from outfold.engine.additive import Additive
from outfold.final.fitted_model import FittedModel
from outfold.storage.stored_models.codec import ModelReader, ModelWriter, require, suits
from outfold.storage.stored_models.upgrade import upgrade_format_2

BYTES_WITH_INTERVALS, MOST_BYTES = 16e6, 64e6
"""Before compression: past the first, models lose their intervals; past the second, no more go."""
_MOST_UNPACKED_BYTES = 2**32  # The last model may pass MOST_BYTES, but never by this much.
_SPECIMENS = 8  # Rows enough to reach both ends and the inside of each column's range.
_DOCUMENT = "models.json"


def pack_models(models: Sequence[FittedModel]) -> tuple[bytes, list[str]]:
    """Return the archive of as many of the models as there is room for, and their names."""
    writer, entries = ModelWriter(), dict[str, Any]()
    for model in models:
        if writer.size > MOST_BYTES:
            break
        if model.effect_inputs is not None and writer.size > BYTES_WITH_INTERVALS:
            model = replace(model, effect_inputs=model.effect_inputs.bare())
        classes = model.classes.astype(str) if model.classes.dtype == object else model.classes
        entries[model.name] = {
            "model": writer.write(replace(model, classes=classes)),
            "specimen_prices": writer.write(_specimen_prices(model)),
        }
    text = json.dumps(list(entries.values()), allow_nan=False, separators=(",", ":"))
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(_DOCUMENT, "w") as file:
            file.write(text.encode())
        for name, array in writer.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return content.getvalue(), list(entries)


def unpack_models(content: bytes, format: int) -> dict[str, tuple[FittedModel, Vector]]:
    """Return each model by name, with its specimen prices. Damage raises one of ``DAMAGE``."""
    models = {}
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        require(sum(file.file_size for file in archive.zip.infolist()) <= _MOST_UNPACKED_BYTES)
        if format == 2:
            text = archive["json"].tobytes()
            entries = upgrade_format_2(json.loads(text))
        else:
            text = archive.zip.read(_DOCUMENT)
            entries = json.loads(text)
        reader = ModelReader(archive, most_values=MOST_REUSE * len(text))
        for entry in entries:
            model, prices = reader.read(entry["model"]), reader.read(entry["specimen_prices"])
            if model.classes.dtype.kind == "U":
                model = replace(model, classes=model.classes.astype(object))
            models[model.name] = model, prices
    return models


def gives_its_prices(model: FittedModel, prices: Vector) -> bool:
    """Return whether a model that was read prices its specimen rows as it did when it was saved."""
    if (effect_inputs := model.effect_inputs) is not None:
        require(isinstance(model.additive, Additive) and suits(effect_inputs, model.additive))
        for fold in effect_inputs.folds:
            _specimen_prices(replace(model, fitted=fold))
    today = _specimen_prices(model)
    tolerance = 1e-9 * np.abs(prices[np.isfinite(prices)]).max(initial=0)
    return today.shape == prices.shape and np.allclose(
        today, prices, 1e-9, tolerance, equal_nan=True
    )


def _specimen_prices(model: FittedModel) -> Vector:
    """Return the rates of a few made-up rows that span each column's range."""
    columns = {
        name: _specimens(training, np.roll(np.arange(_SPECIMENS), shift) / (_SPECIMENS - 1))
        for shift, (name, training) in enumerate(model.inputs.items())
    }
    return model.predict_columns(columns, None, _SPECIMENS)[0]


def _specimens(training: TrainingColumn, shares: Vector) -> Column:
    if training.kind == "text":
        distinct, codes = np.unique(
            (shares * (len(training.levels) - 1)).round(), return_inverse=True
        )
        return Factor(codes, tuple(training.levels[int(code)] for code in distinct), training.order)
    if training.values:
        positions = shares * (len(training.values) - 1)
        return np.array([training.values[int(position)] for position in positions])
    low, high = training.bounds or (1.0, 1.0)
    return low * (1 - shares) + high * shares
