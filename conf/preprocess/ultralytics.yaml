# Ultralytics' detection, segmentation and pose models.
defaults: [yolo_letterbox, _self_]
pad: 114
