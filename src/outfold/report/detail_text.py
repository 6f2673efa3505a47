"""The format of an estimate, for ``api.jackknife``."""

from outfold.report.numbers import significant as significant
