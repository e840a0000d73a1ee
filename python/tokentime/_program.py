"""How to start another process of this very package, as a chat template needs."""

import sys
from pathlib import Path

from tokentime import _native

# With -I, nothing is imported from the working directory.
_START = (
    f"import sys; sys.path.insert(0, {str(Path(__file__).parent.parent)!r}); "
    "from tokentime.__main__ import main; sys.exit(main())"
)
PROGRAM = [sys.executable, "-I", "-c", _START]

_native.set_program(PROGRAM)
