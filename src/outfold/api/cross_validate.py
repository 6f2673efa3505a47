"""``cross_validate``: the whole job, from models and data to a result."""

import os
from typing import Any, Unpack

from outfold.api.outputs import begin_run, check_outputs, write_outputs
from outfold.api.result import Result
from outfold.auditing.notes import with_leak_notes
from outfold.base.arrays import reuse_freed_memory
from outfold.base.threads import refuse_broken_fork
from outfold.data.files.reading import user_path
from outfold.data.table import Table
from outfold.options.keywords import StudyKeywords
from outfold.options.signatures import takes_study_keywords
from outfold.report.progress import ProgressBar
from outfold.study.importance import check_importance, run_without_predictors
from outfold.study.plan import plan_study
from outfold.study.record import file_stamp, record_data
from outfold.study.running import check_inference, claim_out, open_engine, run_study
from outfold.study.spec import StudySpec
from outfold.summary.importance import with_importance
from outfold.summary.summarise import summarise


@takes_study_keywords()
def cross_validate(
    models: Any = None, data: Any = None, y: Any = None, **options: Unpack[StudyKeywords]
) -> Result:
    """Return the models ranked by their error on held-out rows.

    The keywords are the command's options. A role, such as ``group``, is a column's name or values.

    Args:
        models: One model, a list, or a dict by name. A model is text such as ``"y ~ x"``, a
            constructor such as ``Lasso``, a scikit-learn estimator, or a ``fit`` function.
            With none, the mean, a ridge, ``gam`` and ``boost`` are compared.
        data: A pandas, polars or Arrow table, a NumPy matrix, or a file's path. With ``dask``,
            also a folder of Parquet files or a Dask frame, which is never held whole.
        y: The response's values or column, if no formula names it.

    Raises:
        OutfoldError: For bad input, with the fault and its remedy.
    """
    return run_comparison(StudySpec(models, data, y, options))


def run_comparison(spec: StudySpec, loaded: Table | None = None) -> Result:
    """Return the study's result, having written the files that its options ask for.

    ``loaded`` is the spec's data, if it has been read already.
    """
    refuse_broken_fork()
    reuse_freed_memory()
    options, data = spec.options, spec.data
    if is_partitioned(data):
        from outfold.api.partitioned import compare_partitioned

        return compare_partitioned(spec)
    check_outputs(options, data)
    study = plan_study(spec, loaded)
    check_inference(study)
    check_importance(study)
    names = [candidate.name for candidate in study.candidates]
    with claim_out(options) as folder:
        begin_run(options, study.data.roles.response, lambda: record_data(study, file_stamp(data)))
        with ProgressBar(names, options.progress) as bar, open_engine(study, bar, folder) as engine:
            scored = run_study(study, engine)
            reduced = run_without_predictors(scored, engine)
        result = Result(
            with_leak_notes(with_importance(summarise(scored), reduced), scored), scored
        )
        write_outputs(result, options)
    return result


def is_partitioned(data: object) -> bool:
    """Return whether the data is a folder or a Dask frame."""
    if isinstance(data, str | os.PathLike):
        return data != "" and os.path.isdir(user_path(data))  # noqa: PTH112 - It never raises.
    return hasattr(data, "__dask_graph__") and hasattr(data, "columns")
