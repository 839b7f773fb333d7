"""The `latticeql` command."""

import signal
import sys

from . import _native


def main() -> None:
    """Runs the command with this process's arguments."""
    # The command handles Ctrl-C itself. Python's handler would raise it again afterwards.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["latticeql", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
