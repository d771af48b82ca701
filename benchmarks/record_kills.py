"""200 SIGKILLs at random moments. It fails if one loses or repeats a call."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.kills import kill_once

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        moments = Counter(kill_once(Path(folder), seed) for seed in range(200))
    print("No call was lost or repeated. The kills met:", dict(moments))
