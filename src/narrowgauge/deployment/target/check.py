"""Build the engines that are missing, check that they give what their graphs gave, and time them.

    python3 check.py [ENGINE ...] [--runtime onnxruntime] [--save FILE]

The exit status is 1 if one fails, and 2 if they could not be checked.
"""

import sys
from pathlib import Path

try:
    from narrowgauge_runner.exported.check import main
except ImportError as error:
    print(f"error: {error}. README.md says what this script needs.", file=sys.stderr)
    sys.exit(2)

main(Path(__file__).parent)
