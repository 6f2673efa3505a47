"""``audit``: find the leaks in a study, and measure what each one costs."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

from outfold.auditing.audit import CORRECTED, run_audit
from outfold.auditing.schema import AuditSummary, Check, Finding, Optimism
from outfold.base.errors import OutfoldError, suggest
from outfold.base.threads import refuse_broken_fork
from outfold.options.keywords import StudyKeywords
from outfold.options.signatures import takes_study_keywords
from outfold.report.audit import audit_blocks, render_audit, render_audit_notes
from outfold.report.progress import ProgressBar
from outfold.report.wording import note_block
from outfold.study.plan import plan_study
from outfold.study.running import check_inference, open_engine
from outfold.study.spec import StudySpec


class Audit:
    """The leaks that were found in a study. Print it for their costs and remedies."""

    def __init__(self, summary: AuditSummary, fixes: Mapping[str, StudySpec]) -> None:
        self.summary, self._fixes = summary, fixes

    def __repr__(self) -> str:
        parts = render_audit(self.summary), render_audit_notes(self.summary)
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        from outfold.display.blocks import blocks_html

        return blocks_html([*audit_blocks(self.summary), note_block(self.summary["notes"])])

    @property
    def findings(self) -> list[Finding]:
        """Each leak's code, columns, message, costs and fixes. Empty for a clean study."""
        return self.summary["findings"]

    @property
    def definite(self) -> bool:
        """Whether any finding is a leak whatever the model is for."""
        return self.summary["definite"]

    @property
    def optimism(self) -> list[Optimism]:
        """For each model that selects, bands or tunes: its honest error, and a leaky one."""
        return self.summary["optimism"]

    @property
    def checks(self) -> list[Check]:
        """The experiments on the user's own estimators."""
        return self.summary["checks"]

    def arguments(self, purpose: str = CORRECTED) -> dict[str, Any]:
        """Return a corrected study, for ``cross_validate(**audit.arguments())``.

        Give the ``purpose`` of one of the findings' fixes to get that one instead.
        """
        if purpose not in self._fixes:
            raise OutfoldError(f"There is no fix {purpose!r}. {suggest(purpose, self._fixes)}")
        return self._fixes[purpose].arguments()

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of everything that ``--json`` prints."""
        return copy.deepcopy(dict(self.summary))


@takes_study_keywords()
def audit(
    models: Any = None, data: Any = None, y: Any = None, **options: Unpack[StudyKeywords]
) -> Audit:
    """Return the study's leaks, with their costs. Takes the arguments of ``cross_validate``.

    It writes no files: ``out``, ``report`` and ``predictions`` pass on to the corrected study.

    Raises:
        OutfoldError: For bad input, with the fault and its remedy.
    """
    return audit_study(StudySpec(models, data, y, options))


def audit_study(spec: StudySpec) -> Audit:
    """Return the audit of the study."""
    refuse_broken_fork()
    if isinstance(splits := spec.options.folds, Iterator):  # Every variant needs them again.
        spec = spec.with_options(folds=list(splits))
    study = plan_study(spec)
    check_inference(study)
    names = [candidate.name for candidate in study.candidates]
    with ProgressBar(names, study.options.progress) as bar, open_engine(study, bar) as engine:
        return Audit(*run_audit(study, engine))
