# TCBNN's normalised CIFAR-10.
_target_: narrowgauge.targets.Recipe
mean: [0.4914, 0.4822, 0.4465]
std: [0.2470, 0.2435, 0.2616]
channels: rgb
layout: chw
