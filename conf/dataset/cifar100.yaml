_target_: narrowgauge.targets.Cifar100
root: null
labels: fine
mirrors: [https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz]
checksum: md5:03b5dce01913d631647c71ecec9e9cb8
