"""``outfold audit``."""

AUDIT_EXAMPLES = ""


def audit() -> None:
    """Find leaks in a study, and measure what each one costs."""
