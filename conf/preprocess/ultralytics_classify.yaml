# Ultralytics' classifiers: the short side scaled to the size, a centre crop, and x/255.
_target_: narrowgauge.targets.Recipe
resize: centre_crop
interpolation: pillow_bilinear
layout: chw
