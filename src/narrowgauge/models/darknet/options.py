"""Which options of a cfg are understood, which only training reads, and which are refused."""

from narrowgauge.models.darknet.cfg import CfgSection

_HEAD_TRAINING = """
    absolute beta_nms bias_match class_scale cls_normalizer coord_scale counters_per_class
    delta_normalizer focal_loss ignore_thresh iou_loss iou_normalizer iou_thresh iou_thresh_kind
    jitter label_smooth_eps mask_scale max max_delta nms_kind nms_threshold noobject_scale
    obj_normalizer object_scale objectness_smooth random rescore resize show_details thresh
    truth_thresh
"""
_ANY_TRAINING = """
    burnin_update clip dont_update dontsave learning_rate onlyforward stopbackward train_only_bn
"""
_KNOWN = {
    "convolutional": "filters size stride stride_x stride_y groups dilation pad padding activation "
    "batch_normalize angle grad_centr assisted_excitation",
    "connected": "output activation batch_normalize",
    "batchnorm": "",
    "maxpool": "size stride stride_x stride_y padding pad",
    "route": "layers groups group_id",
    "shortcut": "from activation",
    "upsample": "stride scale",
    "avgpool": "",
    "dropout": "probability dropblock dropblock_size_rel dropblock_size_abs",
    "softmax": "groups temperature noloss",
    "reorg": "stride",
    "cost": "type scale ratio",
    "yolo": "classes num mask anchors scale_x_y new_coords" + _HEAD_TRAINING,
    "region": "classes num anchors coords softmax" + _HEAD_TRAINING,
}
# These change the result, and are harmless only when they are off.
_SWITCHES = """
    antialiasing background bin_output binary cbn classfix coordconv deform dontload dontloadscales
    flipped maxpool_depth reverse rotate spatial stretch stretch_sway sway weights_normalization
    weights_type xnor
"""


def check_options(section: CfgSection) -> None:
    if section.kind not in _KNOWN:
        raise section.error(f"is not a supported section. These are: {', '.join(_KNOWN)}.")
    known = {*_KNOWN[section.kind].split(), *_ANY_TRAINING.split()}
    for key in section.options:
        is_off = key in _SWITCHES.split() and section.text(key, "") in ("0", "none")
        if key not in known and not is_off:
            raise section.error(
                f"{key}={section.text(key, '')} is not supported, and may change the result. "
                "Remove it if it only concerns training; else export the model as ONNX.",
                key,
            )
