"""Where the build's programs are."""

import os
from pathlib import Path

BIN = Path(os.environ.get("HAGANE_BIN", "build/release/bin"))
