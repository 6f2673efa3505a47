"""Refusing a response that seems to be blank where it is zero."""

from outfold.data.dataset import Dataset
from outfold.data.names import quote_name
from outfold.data.prepare import Dropped
from outfold.errors import DataError


def refuse_blanks_for_zeros(data: Dataset, dropped: Dropped, rows_kept: int) -> None:
    """Refuse an amount that is blank in most rows, and zero in none.

    Joining claims to policies leaves such blanks. Dropping them would keep only the policies that
    claimed, and so multiply every price. ``data`` may be a sample of the ``rows_kept``, if it
    holds a zero whenever they do.
    """
    name = data.roles.response
    blank = dropped.missing_by_column.get(name, 0)
    rows = rows_kept + dropped.missing
    if 2 * blank <= rows or data.classes or not data.response.all():
        return
    raise DataError(
        f"The response {name!r} is blank in {blank:,} of {rows:,} rows, and zero in none. If a "
        "blank means zero, as for a policy without claims, write 0 in those cells: leaving them "
        "out would inflate every prediction. If they are unknown, or you mean to model only the "
        f"other rows, keep those with --where '{quote_name(name)} != 0'."
    )
