"""Warnings about the calibration and evaluation sets themselves."""

from narrowgauge.data.manifest import Manifest

_NAMES_SHOWN = 5


def shared_samples(calibration: Manifest, evaluation: Manifest) -> list[tuple[str, str]]:
    """The evaluation samples that calibration also used, each with its name there."""
    calibrated = dict(zip(calibration.hashes, calibration.names, strict=True))
    pairs = zip(evaluation.names, evaluation.hashes, strict=True)
    return [(name, calibrated[content]) for name, content in pairs if content in calibrated]


def overlap_warnings(shared: list[tuple[str, str]]) -> list[str]:
    if not shared:
        return []
    examples = ", ".join(f"{name} = {twin}" for name, twin in shared[:_NAMES_SHOWN])
    return [
        f"{len(shared)} of the evaluation samples were also used for calibration, which flatters "
        f"INT8: {examples}{', ...' if len(shared) > _NAMES_SHOWN else ''}. Drop them from a set."
    ]


def skip_warnings(calibration: Manifest, evaluation: Manifest) -> list[str]:
    return [
        f"{len(manifest.skipped)} unreadable {split} samples were skipped; its manifest names them."
        for split, manifest in (("calibration", calibration), ("evaluation", evaluation))
        if manifest.skipped
    ]
