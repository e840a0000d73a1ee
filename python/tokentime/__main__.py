"""The `tokentime` command."""

import signal
import sys

from tokentime import _native
from tokentime._program import PROGRAM


def main() -> int:
    # Python's own handler would wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.argv[1:], PROGRAM)


if __name__ == "__main__":
    sys.exit(main())
