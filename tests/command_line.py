"""Running the command in this process."""

import shlex
import sys
from typing import NamedTuple

import pytest

from outfold.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str


def outfold(line, capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["outfold", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
    return Ran(stopped.value.code, *capsys.readouterr())
