defaults:
  - _self_
  - dataset: fashion_mnist
  - model: example
  - preprocess: null
  - calibration: auto
  - backend: auto
  - device: local
  - task: auto

# The version of this project's layout: dvc.yaml, conf/ and stages/.
format_version: 3
