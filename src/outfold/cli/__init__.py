"""The ``outfold`` command. It holds no statistics, and imports numerical code only to run it."""

import errno
import io
import os
import sys
import warnings
from contextlib import suppress
from functools import cache
from typing import NoReturn

from outfold.base.errors import OutfoldError
from outfold.display.text import paragraph, printable

READER_LEFT, BAD_INPUT, INTERRUPTED = 1, 2, 130  # Exit statuses; 130 is the shell's for Ctrl-C.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> None:
    """Run the command. Bad input gets one message and no traceback."""
    _prepare_streams()
    try:
        _run()
    except OutfoldError as error:
        _fail(str(error))
    except BrokenPipeError:
        _exit(READER_LEFT)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        _fail(f"Cannot write the output: {error.strerror}. Free some space, or write elsewhere.")
    except KeyboardInterrupt:
        _exit(INTERRUPTED)


def _run() -> None:
    from outfold.cli.commands import app  # Here, so that an early Ctrl-C is caught too.

    print_once = cache(_print_warning)  # Each part of a model may raise the same warning.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *source, **details: print_once(str(message))
        try:
            app()
        except SystemExit:
            sys.stdout.flush()  # Python's own flush on leaving would fail with a traceback.
            raise


def _prepare_streams() -> None:
    """Discard what is written to a closed stream, and spell out what an encoding lacks."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _print_warning(message: str) -> None:
    print(paragraph(f"Warning: {message}"), file=sys.stderr)


def _fail(message: str) -> NoReturn:
    with suppress(OSError):
        print(f"Error: {printable(message)}", file=sys.stderr)
    _exit(BAD_INPUT)


def _exit(code: int) -> NoReturn:
    """Leave, dropping any output that cannot be written, which Python would try again."""
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except OSError:
            setattr(sys, name, None)
    sys.exit(code)
