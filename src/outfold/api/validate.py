"""``cross_validate``: the whole job, from models and data to a result."""

from typing import Any, Unpack

from outfold.api.outputs import check_outputs, write_outputs
from outfold.api.result import Result
from outfold.report.progress import ProgressBar
from outfold.study.options import Keywords, Options
from outfold.study.plan import plan_study
from outfold.study.running import make_engine, run_study
from outfold.study.summary import Scored, summarise


def cross_validate(models: Any, data: Any, y: Any = None, **options: Unpack[Keywords]) -> Result:
    """Return the models ranked by their error on held-out rows.

    Args:
        models: One model, a list, or a dict by name. A model is text such as ``"y ~ x"``, a
            constructor such as ``Lasso``, a scikit-learn estimator, or a ``fit`` function.
        data: A pandas, polars or Arrow table, a NumPy matrix, or a file's path.
        y: The response's values or column, if no formula names it.
        options: The command's options, by the same names.

    Raises:
        OutfoldError: For bad input, with the fault and its remedy.
    """
    settled = Options.of(options)
    check_outputs(settled, data)
    study = plan_study(models, data, y, settled)
    with ProgressBar([candidate.name for candidate in study.candidates], settled.progress) as bar:
        engine = make_engine(study, bar)
        scored = Scored(study, run_study(study, engine))
        result = Result(summarise(scored, engine), scored)
    write_outputs(result, settled)
    return result
