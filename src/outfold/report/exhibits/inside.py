"""The exhibits that show what the models are, in the report's order."""

from outfold.report.exhibits.choices import CHOICES
from outfold.report.exhibits.effects import EFFECTS_EXHIBIT
from outfold.report.exhibits.relativities import RELATIVITIES

INSIDE_THE_MODELS = (EFFECTS_EXHIBIT, RELATIVITIES, CHOICES)
