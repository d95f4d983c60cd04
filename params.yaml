# `use` picks files in conf/, yours or the package's, and any other key overrides what they say.
# Paths start from here.
use:
  dataset: fashion_mnist
  model: example
  preprocess: auto
  calibration: auto
  backend: auto
  task: auto
precisions: [fp32, fp16, int8]
tuned_for: tensorrt
calibration:
  samples: 512
compare:
  inconclusive: measured
