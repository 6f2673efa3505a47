"""The command as a process of its own: ``outfold``, or ``python -m outfold``."""

import atexit
import gc
import threading

from outfold import cli

_UNCOLLECTED_SECONDS = 3  # Time enough to import the libraries, and to finish a short command.


def main() -> None:
    """Run the command, without collecting cycles at its start or its end.

    Nearly all objects are then the libraries' own, which are never garbage. Searching them took a
    third of the time of a GLM on 680,000 rows.
    """
    gc.disable()
    timer = threading.Timer(_UNCOLLECTED_SECONDS, _collect_only_new_objects)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)
    cli.main()


def _collect_only_new_objects() -> None:
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    main()
