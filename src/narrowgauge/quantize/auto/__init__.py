"""`calibration=auto`: post-training quantisation that needs no labels and no gradients.

`search` chooses the activations' ranges, with cross-layer equalisation and zero-point shifts. `fit`
then goes through the layers in order, with reconstruction, GPTQ-style rounding and bias correction.
"""
