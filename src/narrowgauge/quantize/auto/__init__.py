"""`calibration=auto`: ranges, rescaling, shifting, rounding and bias correction together."""
