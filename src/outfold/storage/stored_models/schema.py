"""The tags and keys of stored models, and the class and attribute that each stands for today.

Users' files hold only the tags and keys, which never change. After renaming a class or a field,
change the right-hand side here. A new term or wrapper need not be listed here: it can carry
``@stored_as(...)`` in its own file.
"""

from outfold.base.serialization import stored_as
from outfold.data.calendar import Calendar
from outfold.data.columns import Factor
from outfold.data.table import Convention
from outfold.data.training_columns import Distribution, TrainingColumn
from outfold.engine.fitted import Scaled
from outfold.final.effect_inputs import EffectInputs, Uncertainty
from outfold.final.fitted_model import FittedModel
from outfold.final.grids import Axis, GridCells
from outfold.learners.linear.cox import CoxFit
from outfold.learners.linear.fit import LinearFit
from outfold.learners.linear.multinomial import MultinomialFit
from outfold.learners.selection.inner_folds import Chosen
from outfold.learners.selection.learned_terms import LearnedFit
from outfold.models.cap import CappedFit
from outfold.models.given import GivenFit
from outfold.models.lags import Lag, Timeline
from outfold.models.product import ProductFit
from outfold.solvers.risk_sets import Baseline
from outfold.terms import nodes
from outfold.terms.band import Bands
from outfold.terms.bases import NaturalSpline, Polynomial, Powers, Spline, Standardiser
from outfold.terms.credibility import Credibility
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula
from outfold.terms.left_side import Scale, Smearing
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Codes, Moment, Multiplier
from outfold.terms.smooths import RandomEffect, Smooth, Surface
from outfold.terms.term import Levels, Term

# A model, and how it reads new rows.
stored_as(
    "model",
    name="name",
    text="text",
    rows="rows",
    response="response",
    horizon="horizon",
    row_sketch="row_sketch",
    fit="fitted",
    choices="choices",
    inputs="inputs",
    exposure="exposure",
    exposure_input="exposure_column",
    exposure_median="exposure_median",
    classes="classes",
    matrix_width="matrix_width",
    missing_values="missing_values",
    timeline="timeline",
    experience="effect_inputs",
)(FittedModel)
stored_as(
    "input",
    kind="kind",
    notation="convention",
    filled="filled",
    levels="levels",
    order="order",
    bounds="bounds",
    values="values",
    extrapolates="extrapolates",
    distribution="distribution",
)(TrainingColumn)
stored_as(
    "distribution", edges="edges", levels="levels", counts="counts", design_effect="design_effect"
)(Distribution)
stored_as(
    "notation",
    decimal="decimal",
    percent="percent",
    currency="currency",
    date_order="date_order",
    date_format="date_format",
    zone="zone",
    labels="labels",
)(Convention)
stored_as(
    "timeline",
    response="roles.response",
    weight="roles.weight",
    exposure="roles.exposure",
    group="roles.group",
    time="roles.time",
    time_input="time_column",
    every="every",
    calendar="calendar",
    lags="lags",
    inputs="inputs",
    history="history",
    forgotten="forgotten",
    longest_step="longest_step",
    counts_blank_times="counts_blank_times",
)(Timeline)
stored_as(
    "calendar",
    unit="unit",
    step="step",
    origin="origin",
    weekdays="weekdays",
    clock_times="clock_times",
    spelling="spelling",
    parts_a_year="parts_a_year",
)(Calendar)
stored_as("lag", column="column", periods="periods")(Lag)

# Fits.
_LINEAR_KEYS = {
    "design": "encoder",
    "family": "objective.family.name",
    "family_parameter": "objective.family.parameter",
    "link": "objective.link.name",
    "coefficients": "solution.coefficients",
    "estimates": "solution.estimates",
    "pinned": "solution.pinned",
    "unseen": "solution.unseen",
    "undetermined": "solution.unknown",
    "separation": "solution.limits",
    "omitted": "solution.omitted",
}
stored_as("glm", **_LINEAR_KEYS, smearing="smearing", dispersion="dispersion")(LinearFit)
stored_as("cox", **_LINEAR_KEYS, baseline="baseline")(CoxFit)
stored_as("baseline", times="times", hazard="hazard")(Baseline)
stored_as(
    "multinomial",
    classes="classes",
    present="present",
    fits="by_class",
    against_first="against_first",
)(MultinomialFit)
stored_as("product", count="count", size="size", paid_share="paid_share", claims="claims")(
    ProductFit
)
stored_as("given", column="column", rate="rate")(GivenFit)
stored_as("scaled", fit="fitted", factor="factor", label="label")(Scaled)
stored_as("capped", fit="fitted", factor="factor", label="label", cap="at", claims="claims")(
    CappedFit
)
stored_as("tuned", fit="fitted", choices="chosen")(Chosen)
stored_as("learned", fit="fitted", calls="columns.calls", bases="columns.learned")(LearnedFit)
stored_as("smearing", transform="scale", shift="shift", added="added")(Smearing)
stored_as("transform", function="function", base="base")(Scale)

# Designs.
stored_as("design", formula="formula", terms="terms", offset_bases="for_offsets")(Encoder)
stored_as(
    "formula",
    response="response",
    transform="scale",
    intercept="intercept",
    terms="terms",
    offsets="offsets",
)(Formula)
stored_as(
    "term",
    variables="variables",
    bases="learned",
    levels="levels",
    widths="widths",
    shifts="shifts",
)(Term)
stored_as("levels", labels="levels", seen="seen", slots="slot_of")(Levels)

# Bases.
stored_as("polynomial", origin="origin", steps="steps", first="first")(Polynomial)
stored_as("powers", degree="degree")(Powers)
stored_as("b_spline", knots="knots", mixture="mixture", degree="degree")(Spline)
stored_as("natural_spline", knots="knots", mixture="mixture", degree="degree")(NaturalSpline)
stored_as("standardised", mean="mean", spread="spread")(Standardiser)
stored_as("smooth", spline="spline", roughness="roughness", direction="direction")(Smooth)
stored_as("surface", margins="margins", mixture="mixture", roughness="roughness")(Surface)
stored_as("random")(RandomEffect)
stored_as("bands", cuts="cuts", scores="scores", direction="direction", dated="dated")(Bands)
stored_as("credibility", adjustments="adjustments", constant="constant")(Credibility)

# What effects and rating tables need of the training rows.
stored_as(
    "experience",
    tables="tables",
    profiles="profiles",
    expected="expected",
    covariances="uncertainties",
    fold_fits="folds",
    level="level",
    balance="balance",
)(EffectInputs)
stored_as("cells", axes="axes", positions="positions", weight="weight", total="total")(GridCells)
stored_as(
    "axis",
    column="column",
    kind="kind",
    points="points",
    type="key_type.name",
    time_unit="key_type.unit",
    time_zone="key_type.zone",
    edges="edges",
    bounds="bounds",
    is_whole="is_whole",
)(Axis)
stored_as("factor", codes="codes", levels="levels", order="order")(Factor)
stored_as("covariance", root="root", alone="alone", usual="usual", reach="reach")(Uncertainty)

EXPRESSIONS: dict[str, tuple[type[nodes.Node], tuple[str, ...]]] = {
    "column": (nodes.Name, ("name",)),
    "number": (nodes.Number, ("value", "text")),
    "moment": (Moment, ("value", "text")),
    "text": (nodes.Text, ("value",)),
    "word": (nodes.Word, ("value",)),
    "call": (nodes.Call, ("function", "keywords")),
    "infix": (nodes.Chain, ("operators",)),
    "prefix": (nodes.Prefix, ("operator",)),
    "brackets": (nodes.Brackets, ()),
    "values": (nodes.Listing, ()),
    "by": (Multiplier, ()),
    "codes": (Codes, ("labels",)),
    "lookup": (Lookup, ("table",)),
}
"""An expression is stored as a list: its head, these attributes in order, and then its parts."""
