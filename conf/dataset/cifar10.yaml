_target_: narrowgauge.targets.Cifar10
root: null
mirrors: [https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz]
checksum: md5:c32a1d4ab5d03f1284b67883e8d87530
