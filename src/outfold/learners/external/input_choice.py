"""Choosing the form of ``X`` by what an estimator takes: categories, gaps, texts or numbers."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from outfold.base.errors import ModelError
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset
from outfold.learners.external.inputs import (
    MOST_CODES,
    Encoding,
    Inputs,
    KernelInputs,
    MatrixInputs,
    StoredInputs,
)
from outfold.learners.external.parts import (
    BAGGERS,
    STACKS,
    children_of,
    exact_copy,
    is_a,
    is_estimator,
    is_familiar,
    is_frozen,
    is_search,
    library_of,
    parts_of,
    search_grids,
    tags_of,
)
from outfold.learners.external.table_inputs import (
    CategoryInputs,
    FrameStyle,
    RawInputs,
    Shape,
    Variables,
)
from outfold.terms.encoder import check_width
from outfold.terms.formula import Formula

Fate: TypeAlias = Literal["absorbed", "passed on", "refused"]
"""What a step does with missing values."""

_PICKERS = ("Encoder", "ColumnTransformer", "FunctionTransformer", "Vectorizer", "Hasher")
_TEXT_READERS = ("CountVectorizer", "HashingVectorizer")
_HAND_X_TO_ESTIMATOR = (
    "CalibratedClassifierCV",
    "FixedThresholdClassifier",
    "TunedThresholdClassifierCV",
    "OneVsRestClassifier",
)


@dataclass(frozen=True)
class InputTags:
    """How an estimator wants its ``X``.

    One that ``picks_columns`` must have the user's table. ``most_levels`` is how many levels a
    factor may have to go in as categories; 0 if none can. ``libraries`` are those of the
    estimators that receive ``X`` itself.
    """

    shape: Shape = "table"
    picks_columns: bool = False
    starts_unfamiliar: bool = False
    most_levels: float = 0
    any_takes_categories: bool = False
    libraries: frozenset[str] = frozenset()
    full_rank: bool = False
    pairwise: bool = False

    @classmethod
    def of(cls, estimator: Any) -> "InputTags":
        """Return the needs of an estimator, however deeply its first steps are nested."""
        first = list(receivers(estimator))
        levels = [_most_levels(part) for part in first]
        tags = tags_of(estimator)
        return cls(
            _shape(first),
            any(map(_picks_columns, _on_the_way_of_x(estimator))),
            any(hasattr(part, "transform") and not is_familiar(part) for part in first),
            min(levels),
            max(levels) > 0,
            frozenset(filter(None, map(library_of, first))),
            any(map(needs_full_rank, first)),
            tags is not None and tags.input_tags.pairwise,
        )


def _steps(pipeline: Any) -> list[Any]:
    return [step for _, step in pipeline.steps if is_estimator(step)]


def _alternatives(search: Any) -> Iterator[Any]:
    """Yield a search's estimator as given, and with each step that its grid may put in."""
    yield search.estimator
    for grid in search_grids(search):
        for name, values in grid.items():
            for value in values if isinstance(values, list | tuple) else ():
                if is_estimator(value) or (isinstance(value, str) and value == "passthrough"):
                    try:
                        yield exact_copy(search.estimator).set_params(**{name: copy.copy(value)})
                    except (ValueError, AttributeError):  # It names a part of another such step.
                        continue


def _members(part: Any) -> list[Any] | None:
    """Return the estimators to which a part hands ``X`` unchanged; None if it reads it itself."""
    if is_search(part):
        return list(_alternatives(part))
    if is_a(part, "FeatureUnion"):
        return [member for _, member in part.transformer_list if is_estimator(member)]
    if is_a(part, *STACKS, "VotingClassifier", "VotingRegressor"):
        members = [member for _, member in part.estimators if is_estimator(member)]
        return None if getattr(part, "passthrough", False) else members
    if is_a(part, "TransformedTargetRegressor") and part.regressor is not None:
        return [part.regressor]
    if (is_frozen(part) or is_a(part, *_HAND_X_TO_ESTIMATOR)) and part.estimator is not None:
        return [part.estimator]
    return None


def receivers(part: Any) -> Iterator[Any]:
    """Yield the estimators that are the first to read ``X``."""
    members = _steps(part)[:1] if is_a(part, "Pipeline") else _members(part)
    if not members:
        yield part
    for member in members or ():
        yield from receivers(member)


def _on_the_way_of_x(estimator: Any) -> list[Any]:
    """Return the parts of an estimator, but for those that transform the response."""
    parts = parts_of(estimator)
    for frozen in [part for part in parts if is_frozen(part)]:
        parts += _on_the_way_of_x(frozen.estimator)
    of_response = [part.transformer for part in parts if is_a(part, "TransformedTargetRegressor")]
    return [part for part in parts if not any(part is excluded for excluded in of_response)]


def _picks_columns(part: Any) -> bool:
    if is_frozen(part):
        return False
    if not isinstance(getattr(part, "categorical_features", None), str | None):
        return True
    return any(base.__name__.endswith(_PICKERS) for base in type(part).__mro__)


def _shape(first: Sequence[Any]) -> Shape:
    if all(is_a(part, *_TEXT_READERS) for part in first):
        return "texts"
    if all(is_a(part, "DictVectorizer") for part in first):
        return "records"
    return "table"


def _most_levels(part: Any) -> float:
    library = library_of(part)
    if library == "xgboost":
        return np.inf if part.enable_categorical else 0
    if library is not None:
        return np.inf
    from_dtype = getattr(part, "categorical_features", None)
    return getattr(part, "max_bins", np.inf) if str(from_dtype) == "from_dtype" else 0


def needs_full_rank(part: Any) -> bool:
    """Return whether the part is one of glum's models with no penalty."""
    if library_of(part) != "glum" or part.alpha_search or hasattr(part, "cv"):
        return False
    return part.alpha is None or not np.any(part.alpha)


@dataclass(frozen=True)
class GapFinder:
    """Follows missing values through an estimator. ``has_gaps`` says whether a column has any."""

    columns: Sequence[str]
    style: FrameStyle
    has_gaps: Callable[[str], bool]

    def are_handled(self, estimator: Any) -> bool:
        """Return whether the estimator can be fitted with the gaps left in."""
        return self._fate(estimator, is_first=True) == "absorbed"

    def _fate(self, part: Any, *, is_first: bool) -> Fate:
        if not is_estimator(part):
            return "absorbed" if part == "drop" else "passed on"
        if is_a(part, "Pipeline"):
            for number, step in enumerate(_steps(part)):
                if (fate := self._fate(step, is_first=is_first and number == 0)) != "passed on":
                    return fate
            return "passed on"
        if is_a(part, "ColumnTransformer"):
            branches = self._branches_with_gaps(part) if is_first else _branches(part)
            return _worst([self._fate(branch, is_first=False) for branch in branches])
        if members := _members(part):
            return _worst([self._fate(member, is_first=is_first) for member in members])
        if is_a(part, *BAGGERS) and children_of(part):
            return self._fate(part.estimator, is_first=False)
        return _fate_in_single_step(part)

    def _branches_with_gaps(self, transformer: Any) -> list[Any]:
        incomplete = set(filter(self.has_gaps, self.columns))
        if not incomplete:
            return _branches(transformer)
        branches, left_over = [], set(incomplete)
        for _, branch, selection in transformer.transformers:
            picked = self.picked_by(selection)
            if incomplete.intersection(self.columns if picked is None else picked):
                branches.append(branch)
            left_over.difference_update(picked or ())
        return [*branches, transformer.remainder] if left_over else branches

    def picked_by(self, selection: Any) -> Collection[str] | None:
        """Return the columns that a ColumnTransformer's selection picks; None if unknown."""
        names = np.array(self.columns, dtype=object)
        if is_a(selection, "make_column_selector") and self.style.kind == "pandas":
            import pandas

            types = {name: self.style.types.get(name, float) for name in self.columns}
            selection = selection(pandas.DataFrame(columns=names).astype(types))
        if callable(selection):
            return None
        if not isinstance(selection, slice):
            selection = np.atleast_1d(selection)
            if selection.dtype.kind in "OU" or not len(selection):
                return [str(name) for name in selection]
        try:
            return list(names[selection])
        except (IndexError, TypeError):
            return None


def _branches(transformer: Any) -> list[Any]:
    return [*(branch for _, branch, _ in transformer.transformers), transformer.remainder]


def _worst(fates: Sequence[Fate]) -> Fate:
    if "refused" in fates:
        return "refused"
    return "passed on" if "passed on" in fates else "absorbed"


def _fate_in_single_step(part: Any) -> Fate:
    if type(part).__name__.endswith("Imputer"):
        return "absorbed"
    if is_a(part, "OneHotEncoder", "TargetEncoder", "MissingIndicator", "DictVectorizer"):
        return "absorbed"
    if is_a(part, *_TEXT_READERS):
        return "absorbed"
    if is_a(part, "OrdinalEncoder"):
        return "passed on" if np.isnan(part.encoded_missing_value) else "absorbed"
    if is_a(part, "SplineTransformer"):
        return "absorbed" if getattr(part, "handle_missing", "error") == "zeros" else "refused"
    tags = tags_of(part)
    allows = tags is not None and tags.input_tags.allow_nan
    if hasattr(part, "predict") or not hasattr(part, "transform"):
        return "absorbed" if allows else "refused"
    # The user's own steps seldom declare anything, so the step after them decides.
    is_users = is_a(part, "FunctionTransformer") or not is_familiar(part)
    return "passed on" if allows or is_users else "refused"


@dataclass(frozen=True, eq=False)
class InputChooser:
    """What the model needs, and what the user gave.

    With no ``encoding``, only what the model cannot take is encoded. ``as_given`` says that the
    user passed ``X`` and ``y`` and wrote no formula, and ``input_rows`` how many rows ``X`` had.
    """

    encoding: Encoding | None
    needs: InputTags
    style: FrameStyle
    input_rows: int
    as_given: bool = False
    stored: StoredInputs | None = None

    def learn(self, formula: Formula, train: Dataset, *, keeps_gaps: bool) -> Inputs:
        """Return the inputs for these training rows."""
        if not self.needs.pairwise:
            return self.stored or self._from_table(formula, train, keeps_gaps)
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        whole_rows = self.stored or RawInputs(variables, FrameStyle("numpy"))
        return KernelInputs(whole_rows, train.features.rows)

    def check(self, formula: Formula, data: Dataset, *, keeps_gaps: bool) -> list[str]:
        """Refuse columns that cannot be put in the model's form. Return their names."""
        width = self.stored.matrix.shape[1] if self.stored else len(formula.terms)
        if self.needs.pairwise and width != self.input_rows:
            raise ModelError(
                f"A precomputed kernel or distance needs a column for each of the "
                f"{self.input_rows:,} rows, and X has {width:,}. Pass the square matrix."
            )
        if self.stored is None and not self.needs.pairwise:
            if self._choose_encoding(formula, data, keeps_gaps) != "raw":
                check_width(formula, data.features)
            else:
                inputs = self._from_table(formula, data, keeps_gaps)
                inputs.make(data.features.take(slice(1)))
                if isinstance(inputs, CategoryInputs) and not self.as_given:
                    check_width(formula, data.features)
        return [variable.label for variable in formula.variables]

    def _choose_encoding(self, formula: Formula, train: Dataset, keeps_gaps: bool) -> Encoding:
        needs = self.needs
        if self.encoding is not None:
            return self.encoding
        if self._wants_users_table():
            return "raw"
        if not (self.as_given or needs.most_levels) or any(len(term) > 1 for term in formula.terms):
            return "onehot"
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        columns = variables.columns(train.features).values()
        levels = [len(column.levels) for column in columns if isinstance(column, Factor)]
        if levels and (not needs.most_levels or max(levels) > needs.most_levels):
            return "onehot"
        return "raw"

    def _wants_users_table(self) -> bool:
        return self.needs.picks_columns or (self.as_given and self.needs.starts_unfamiliar)

    def _from_table(self, formula: Formula, train: Dataset, keeps_gaps: bool) -> Inputs:
        needs, encoding = self.needs, self._choose_encoding(formula, train, keeps_gaps)
        if encoding != "raw":
            most_codes = MOST_CODES if encoding == "ordinal" else None
            return MatrixInputs.learn(formula, train, most_codes=most_codes, keeps_gaps=keeps_gaps)
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        style = self.style
        if not keeps_gaps:  # A median need not be a whole number.
            filled = train.features.incomplete - train.features.dates
            types = {name: dtype for name, dtype in style.types.items() if name not in filled}
            style = replace(style, types=types)
        if self._wants_users_table() or (self.encoding == "raw" and not needs.most_levels):
            return RawInputs(variables, style, needs.shape, needs.any_takes_categories)
        return CategoryInputs.learn(
            variables, train.features, style, needs.libraries, full_rank=needs.full_rank
        )
