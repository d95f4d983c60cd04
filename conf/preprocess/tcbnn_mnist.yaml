# TCBNN's normalised MNIST.
_target_: narrowgauge.targets.Recipe
mean: 0.1307
std: 0.3081
layout: chw
