_target_: narrowgauge.targets.Mnist
default_preprocess: mnist
root: null
mirrors:
  - https://storage.googleapis.com/cvdf-datasets/mnist/
  - https://ossci-datasets.s3.amazonaws.com/mnist/
  - https://yann.lecun.com/exdb/mnist/
checksums:
  train_images: md5:f68b3c2dcbeaaa9fbdd348bbdeb94873
  train_labels: md5:d53e105ee54ea40749a09fcbcd1e9432
  test_images: md5:9fb629c4189551a2d022fa330f9573f3
  test_labels: md5:ec29112dd5afa0611ce80d1b7f02629c
