# `configure` writes one file per stage into artifacts/config, with that stage's settings and the
# fingerprints of the data, code and libraries behind it. A stage reruns when its file changes.
stages:
  configure:
    cmd: python stages/configure.py
    always_changed: true
    params:
      - params.yaml:
    outs:
      - artifacts/config

  fetch_dataset:
    cmd: python stages/fetch_dataset.py
    deps:
      - artifacts/config/fetch_dataset.json
    outs:
      - artifacts/dataset
      - artifacts/stamps/fetch_dataset.json

  fetch_model:
    cmd: python stages/fetch_model.py
    deps:
      - artifacts/config/fetch_model.json
    outs:
      - artifacts/model
      - artifacts/stamps/fetch_model.json

  import_model:
    cmd: python stages/import_model.py
    deps:
      - artifacts/config/import_model.json
      - artifacts/model
    outs:
      - artifacts/imported
      - artifacts/stamps/import_model.json

  decode:
    foreach:
      - calibration
      - evaluation
    do:
      cmd: python stages/decode.py ${item}
      deps:
        - artifacts/config/decode_${item}.json
        - artifacts/dataset/${item}
        - artifacts/imported/input.json
      outs:
        - artifacts/batches/${item}
        - artifacts/stamps/decode_${item}.json

  search_recipes:
    cmd: python stages/search_recipes.py
    deps:
      - artifacts/config/search_recipes.json
      - artifacts/imported
      - artifacts/batches/calibration
    outs:
      - artifacts/recipe_search
      - artifacts/stamps/search_recipes.json

  calibrate:
    cmd: python stages/calibrate.py
    deps:
      - artifacts/config/calibrate.json
      - artifacts/imported/fp32.onnx
      - artifacts/batches/calibration
    outs:
      - artifacts/statistics.npz
      - artifacts/stamps/calibrate.json

  quantize:
    cmd: python stages/quantize.py
    deps:
      - artifacts/config/quantize.json
      - artifacts/imported
      - artifacts/statistics.npz
      - artifacts/batches/calibration
    outs:
      - artifacts/onnx
      - artifacts/schemes
      - artifacts/calibration.cache
      - artifacts/dla
      - artifacts/stamps/quantize.json

  rank_layers:
    cmd: python stages/rank_layers.py
    deps:
      - artifacts/config/rank_layers.json
      - artifacts/imported
      - artifacts/schemes
      - artifacts/batches/calibration
    outs:
      - metrics/layers.csv:
          cache: false
      - artifacts/stamps/rank_layers.json

  build:
    foreach: ${precisions}
    do:
      cmd: python stages/build.py ${item}
      deps:
        - artifacts/config/build.json
        - artifacts/onnx/${item}.onnx
      outs:
        - artifacts/engines/${item}
        - artifacts/stamps/build_${item}.json

  evaluate:
    foreach: ${precisions}
    do:
      cmd: python stages/evaluate.py ${item}
      deps:
        - artifacts/config/evaluate.json
        - artifacts/onnx/${item}.onnx
        - artifacts/engines/${item}/to_run/receipt.json
        - artifacts/batches/evaluation
      outs:
        - artifacts/predictions/${item}.npz
        - artifacts/evaluated/${item}.json
        - artifacts/stamps/evaluate_${item}.json

  measure:
    cmd: python stages/measure.py
    deps:
      - artifacts/config/measure.json
      - artifacts/evaluated
    outs:
      - artifacts/measurement.json
      - artifacts/stamps/measure.json

  report:
    cmd: python stages/report.py
    deps:
      - artifacts/config/report.json
      - artifacts/batches/calibration
      - artifacts/batches/evaluation
      - artifacts/imported
      - artifacts/statistics.npz
      - artifacts/recipe_search
      - artifacts/schemes
      - artifacts/onnx
      - artifacts/engines
      - artifacts/predictions
      - artifacts/measurement.json
      - metrics/layers.csv
      - artifacts/stamps
    outs:
      - report
      - metrics/run.json:
          cache: false
      - metrics/table.csv:
          cache: false
      - metrics/classes.csv:
          cache: false
      - metrics/precisions.csv:
          cache: false
      - metrics/devices.csv:
          cache: false
      - metrics/layer_times.csv:
          cache: false
    metrics:
      - metrics/engines.json:
          cache: false
      - metrics/summary.json:
          cache: false

plots:
  - kl:
      template: bar_horizontal
      title: KL divergence from FP32
      x: kl
      y:
        metrics/table.csv: precision
  - classes:
      template: conf/plots/classes.json
      title: Recall of each class
      x: class
      y:
        metrics/classes.csv: recall
