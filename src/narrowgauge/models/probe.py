"""Seeded noise for a model's inputs, to see what it does before there is any data."""

import numpy as np

from narrowgauge.common.feeds import Feed
from narrowgauge.common.model_input import ModelInputs, Size


def probe_feed(inputs: ModelInputs, count: int, size: Size | None = None) -> Feed:
    """`count` samples. An image whose size may vary has `size`, or else its usual one."""
    draws = np.random.default_rng(0)
    feed = {}
    for name, image in inputs.images.items():
        shape = image.of_size(size).shape if size and image.size_range else image.shape
        noise = draws.random((count, *shape), np.float32)
        feed[name] = np.rint(noise * 255) if image.dtype == "uint8" else noise
    main = inputs.image
    size = size or ((main.height, main.width) if main else (1, 1))
    for name, other in inputs.others.items():
        sample = other.filled(size, size)
        feed[name] = np.stack([sample] * count)
        if other.fill == "dataset" and sample.dtype.kind == "f":
            feed[name] = draws.random(feed[name].shape).astype(sample.dtype)
    return feed
