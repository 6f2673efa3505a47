"""Why a route gives no fit: it declined to try, or the model cannot be fitted."""

from typing import TypeAlias


class _Reason(str):
    @property
    def reason(self) -> str:
        return str(self)


class Declined(_Reason):
    """A fast route cannot make this fit exactly, though refitting may.

    The ``reason`` is a clause that can follow "since".
    """


class Failed(_Reason):
    """An attempt at this fit went wrong. The ``reason`` is whole sentences, with a remedy."""


NoFit: TypeAlias = Declined | Failed
