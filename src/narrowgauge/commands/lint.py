"""`narrowgauge lint` on a file."""

import sys
from collections.abc import Sequence
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.lint import text
from narrowgauge.lint.verdict import LintVerdict, lint_for
from narrowgauge.models.stand_ins import use_stand_ins

CLEAN = 0
HAS_FINDINGS = 1
NOT_JUDGED = 2


def lint_file(
    path: Path,
    tuned_for: TunedFor,
    batch: int,
    size: int,
    as_json: bool,
    stand_ins: Sequence[Path] = (),
) -> int:
    """Print the verdict or one error, and return the exit status."""
    try:
        model = load_graph(path)
        use_stand_ins(model, stand_ins, "--stand-in")
        verdict = lint_for(model, tuned_for, batch, size)
        if isinstance(verdict, LintVerdict) and verdict.precision == "fp16":
            raise NarrowgaugeError(
                "The main graph has no QuantizeLinear or DequantizeLinear node, so there is no "
                "INT8 to judge. Give lint the quantised model."
            )
    except NarrowgaugeError as error:
        print(f"error: {error}", file=sys.stderr)
        return NOT_JUDGED
    except OSError as error:
        print(f"error: {error}. Check the path and its permissions.", file=sys.stderr)
        return NOT_JUDGED
    except Exception as error:  # left to Python it would give status 1, which means findings
        print(f"error: lint cannot follow {path}: {error!r}", file=sys.stderr)
        return NOT_JUDGED
    print(text.as_json(verdict) if as_json else text.as_terminal(verdict))
    return HAS_FINDINGS if verdict.findings else CLEAN
