# YOLO, scaled to fit and centred. Darknet pads with 128, and Ultralytics with 114.
defaults: [yolo, _self_]
resize: letterbox
pad: 128
