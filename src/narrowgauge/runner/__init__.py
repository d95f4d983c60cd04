"""What builds, runs and times engines, here, over SSH and in an exported folder.

This package is copied to the device as it is. So it needs only Python 3.8 and NumPy, beside the
runtime that it is asked for, and its modules import each other by relative names and nothing else
of narrowgauge.
"""
