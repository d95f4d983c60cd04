"""What an export by Ultralytics says about how it is meant to be run."""

from collections.abc import Mapping
from typing import Any

from narrowgauge.common.graph_facts import class_names, literal

# The thresholds of Ultralytics' `val`.
_VALIDATION = {"least_score": 0.001, "nms_iou": 0.7}


def _is_ultralytics(metadata: Mapping[str, str]) -> bool:
    # Its early exports have only these two keys.
    return "stride" in metadata and bool(class_names(metadata))


def exported_recipe(metadata: Mapping[str, str]) -> tuple[str, dict[str, Any]] | None:
    if not _is_ultralytics(metadata):
        return None
    own: dict[str, Any] = {}
    match literal(metadata, "imgsz"):
        case [int(height), int(width)]:
            own["size"] = [height, width]
    if metadata.get("task") == "classify":
        return "ultralytics_classify", own
    is_rtdetr = "rtdetr" in metadata.get("description", "").lower().replace("-", "")
    return ("yolo" if is_rtdetr else "ultralytics"), own


def exported_defaults(metadata: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    if not _is_ultralytics(metadata):
        return {}
    # Ultralytics takes a dynamic batch for a sign that the size is dynamic too.
    return {"model": {"keep_batch": True}, "detection": dict(_VALIDATION)}
