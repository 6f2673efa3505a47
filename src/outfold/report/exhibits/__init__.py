"""Small tables computed from out-of-fold predictions, apart from how they are drawn.

Those that need rows take three steps, so that the rows need never be in one place::

    plan = plan_exhibits(sample, summary, outline)        # bin edges
    sums = sum_piece(plan, first) + sum_piece(plan, second)
    tables = finish_exhibits(plan, sums)
"""

from outfold.report.exhibits.finish import finish_exhibits
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.plan import Outline, Plan, featured_models, plan_exhibits
from outfold.report.exhibits.sums import Sums, sum_piece

__all__ = [
    "Outline",
    "Piece",
    "Plan",
    "Sums",
    "featured_models",
    "finish_exhibits",
    "plan_exhibits",
    "sum_piece",
]
