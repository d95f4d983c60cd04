# What the default settings reach, as ONNX Runtime 1.32 runs the graphs on an x86-64 processor.
# A figure here gets worse only with its reason in the commit. Lower it when a change improves it.
#
# error: INT8's KL divergence from FP32, or a detector's relative output error.
# largest_drop: a limit in points of top-1, which moves by chance too much to be a reference.
# compared_with_mse_on: the number of images on which `auto` must be no worse than `mse`.

# The share by which an error may exceed its figure. Another processor rounds the fit's sums
# differently, and so rounds some weights the other way.
tolerance: 0.15

models:
  example:
    {samples: 10000, fp32_top1: 93.25, error: 0.000263, largest_drop: 0.3, compared_with_mse_on: 1000}
  mnist-8:
    {samples: 10000, fp32_top1: 98.9, error: 7.06e-6, largest_drop: 0.2, compared_with_mse_on: 2000}
  resnet20_cifar10:
    {samples: 1000, fp32_top1: 90.9, error: 0.00200, largest_drop: 1, compared_with_mse_on: 1000}
  resnet8_cifar10:
    {samples: 1000, fp32_top1: 88.1, error: 0.00261, largest_drop: 1, compared_with_mse_on: 1000}
  mobilenet_v1_0.25_128:
    {samples: 1000, fp32_top1: 50.4, error: 0.0360, largest_drop: 1.5, compared_with_mse_on: 48}
  resnet18:
    {samples: 1000, fp32_top1: 79.6, error: 0.00413, largest_drop: 1, compared_with_mse_on: 48}
  efficientnet_lite0:
    {samples: 1000, fp32_top1: 82.9, error: 0.00243, largest_drop: 1, compared_with_mse_on: 48}
  # It measures 0.121 here, which is within the tolerance.
  fastestdet: {error: 0.114}
