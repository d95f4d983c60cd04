# x/255, with no resizing, in the model's own layout and channels.
_target_: narrowgauge.targets.Recipe
scale: 255
