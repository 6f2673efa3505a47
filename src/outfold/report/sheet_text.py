"""Text for a workbook's cells, which hold only so much."""

LONGEST_CELL = 32_767  # Counted in UTF-16, where an emoji takes two.
_SURE_TO_FIT = 16_000


def as_text(value: object) -> str:
    """Return a value as text that can be written. A file's name may hold bytes that are not."""
    return str(value).encode(errors="replace").decode()


def fits_a_cell(text: str) -> bool:
    """Return whether one cell can hold the text."""
    return len(text) <= _SURE_TO_FIT or len(text.encode("utf-16-le", "replace")) <= 2 * LONGEST_CELL


def cut_to_fit(text: str) -> str:
    """Return the text or, if no cell can hold it, its start and how much is left out.

    >>> cut_to_fit("ab" * 20_000)[15_996:]
    'abab [cut: 24,000 more characters]'
    """
    if fits_a_cell(text):
        return text
    return f"{text[:_SURE_TO_FIT]} [cut: {len(text) - _SURE_TO_FIT:,} more characters]"


def continued(label: str, text: str) -> list[tuple[str, str]]:
    """Return a labelled text as one line or, if no cell can hold it, as several.

    >>> [(label, len(part)) for label, part in continued("Model", "x" * 40_000)]
    [('Model', 16000), ('(continued)', 16000), ('(continued)', 8000)]
    """
    if fits_a_cell(text):
        return [(label, text)]
    starts = range(0, len(text), _SURE_TO_FIT)
    return [
        ("(continued)" if start else label, text[start : start + _SURE_TO_FIT]) for start in starts
    ]
