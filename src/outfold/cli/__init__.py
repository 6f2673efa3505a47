"""The ``outfold`` command. It holds no statistics, and imports numerical code only to run it."""

import errno
import io
import sys
from typing import NoReturn

from outfold.errors import OutfoldError

BAD_INPUT, INTERRUPTED = 2, 130
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _fail(message: str) -> NoReturn:
    from outfold.report.text import printable

    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(BAD_INPUT)


def main() -> None:
    """Run the command. Bad input gets one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is spelt out, as on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from outfold.cli.commands import app  # Here, so that an early Ctrl-C is caught too.

        app()
    except OutfoldError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        sys.stdout = None  # Or Python would try to flush it again on leaving.
        _fail(f"Cannot write the output: {error.strerror}. Free some space, or write elsewhere.")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
