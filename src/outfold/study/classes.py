"""The classes of a response: that the rows hold two or more, and which of two is the event."""

from dataclasses import replace
from numbers import Real

import numpy as np

from outfold.data.columns import number_label
from outfold.data.dataset import Dataset
from outfold.data.prepare import Dropped
from outfold.data.value_labels import ValueLabels, code_text
from outfold.errors import DataError, counted, list_some, shorten, suggest
from outfold.stats.checks import remedy_for_codes


def require_two_classes(data: Dataset, dropped: Dropped) -> None:
    """Refuse a response of classes of which the usable rows hold only one."""
    if not data.classes or data.response.min() < data.response.max():
        return
    name, label = data.roles.response, data.classes[int(data.response[0])]
    remedy = "If a blank stands for the other, write it in. Otherwise check any --where condition."
    gaps = dropped.missing_by_column
    if predictors := sorted(gaps.keys() - {name}, key=lambda column: -gaps[column]):
        remedy = (
            f"Gaps in {list_some(predictors)} dropped {counted(dropped.missing, 'row')}. A "
            "predictor that is recorded for only one outcome gives the response away, so leave it "
            "out. To keep the rows, use --missing fill."
        )
    raise DataError(
        f"The response {name!r} has 1 label ({list_some([label])}) in the rows that are used, and "
        f"classes need two. {remedy}"
    )


def with_event(data: Dataset, event: object, value_labels: ValueLabels) -> Dataset:
    """Return the rows with the named class as the event, which is the later of two classes.

    A class that has a value label may be named by its code.
    """
    if event is None:
        return data
    if len(data.classes) != 2:
        raise _not_two_classes(data)
    typed = number_label(float(event)) if isinstance(event, Real) else str(event)
    spellings = [typed, {"true": "1", "false": "0"}.get(typed.lower(), typed)]
    of_code = [label for code, label in value_labels if code_text(code) in spellings]
    matches = (
        [label for label in data.classes if label in spellings]
        or [label for label in data.classes if label in of_code]
        or [label for label in data.classes if label.casefold() == typed.strip().casefold()]
    )
    if len(matches) != 1:
        raise DataError(
            f"The response {data.roles.response!r} has no label {shorten(typed)!r}. "
            f"{suggest(typed, data.classes)}"
        )
    if matches[0] == data.classes[1]:
        return data
    return data.with_target(
        replace(data.target, values=1 - data.response, classes=data.classes[::-1]), data.roles
    )


def _not_two_classes(data: Dataset) -> DataError:
    values = data.classes or np.unique(data.totals).tolist()
    remedy = "Remove it."
    if data.classes:
        remedy = (
            "If one of them means unknown, name it with --missing-value. To predict them all, "
            "remove --event."
        )
    elif for_codes := remedy_for_codes(data):
        remedy = f"{for_codes} Three or more classes take no --event."
    return DataError(
        f"--event picks one of two labels, and the response {data.roles.response!r} holds "
        f"{counted(len(values), 'value')} ({list_some(values)}). {remedy}"
    )
