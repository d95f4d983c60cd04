import numpy as np
import pytest

from narrowgauge.data.dataset import Box
from narrowgauge.evaluation.intervals import Flips, Resampled, Share, resampling_weights
from narrowgauge.evaluation.outcomes import paired_drop
from narrowgauge.tasks.average_precision import Matching
from narrowgauge.tasks.semantic_segmentation import MIOU


def flips(lost, gained, samples):
    return Flips(100 * (lost - gained) / samples, samples, int(lost), int(gained))


def test_with_no_flips_the_interval_is_the_closed_form():
    limit = 100 * 1.959964**2 / (100 + 1.959964**2)
    assert flips(0, 0, 100).interval == pytest.approx((-limit, limit), abs=1e-4)


def test_wilsons_interval_for_81_of_263_is_the_published_one():
    assert Share(100 * 81 / 263, 263).interval == pytest.approx((25.53, 36.62), abs=0.005)


@pytest.mark.parametrize(("lost", "gained"), [(0.05, 0.03), (0.004, 0.001), (0.002, 0), (0, 0)])
def test_the_top1_interval_covers(lost, gained):
    draws = np.random.default_rng(0).multinomial(500, [lost, gained, 1 - lost - gained], 1000)
    intervals = [flips(a, b, 500).interval for a, b, _ in draws]
    covered = np.mean([low <= 100 * (lost - gained) <= high for low, high in intervals])
    assert 0.93 <= covered <= (0.97 if gained > 0.01 else 1)


def test_the_samples_that_would_decide():
    # With no flips the upper end is z² / (n + z²), which is under 1% from n = 381.
    assert flips(0, 0, 100).samples_to_decide(1) == 390
    assert flips(1, 0, 100).samples_to_decide(1) is None


def detectors(images, missed, random):
    """Labelled boxes, a detector's finds, and those of one that misses a further share of them."""
    truth, found = [], []
    for image in range(images):
        count = random.integers(1, 4)
        truth.append([Box(random.integers(2), 0.3 * k, 0, 0.2, 0.2) for k in range(count)])
        for label, left, *_ in truth[-1]:
            found.append(
                [image, label, random.uniform(0.3, 1), left, 0, 0.2, random.uniform(0.09, 0.2)]
            )
        found.append([image, random.integers(2), random.uniform(0, 0.6), 0, 0.5, 0.2, 0.2])
    found = np.array(found)
    return truth, found, found[random.random(len(found)) >= missed]


def test_a_resample_scores_as_pycocotools_scores_the_images_drawn():
    truth, found, _ = detectors(20, 0, np.random.default_rng(0))
    truth[3] = [Box(0, 0, 0, 1, 1, True)]
    weights = resampling_weights(np.arange(20))[:4]
    ours = Matching(truth, found).resampled(weights)
    for row, counts in enumerate(weights):
        drawn = np.repeat(np.arange(20), counts)
        rows = [
            [new, *each[1:]] for new, old in enumerate(drawn) for each in found[found[:, 0] == old]
        ]
        theirs = Matching([truth[image] for image in drawn], np.array(rows)).by_class()
        assert (ours["map"][row], ours["map50"][row]) == pytest.approx(
            (theirs["map"].mean(), theirs["map50"].mean())
        )


@pytest.mark.parametrize("missed", [0.15, 0.004])
def test_the_map_interval_covers(missed):
    """Sets of 60 images are drawn from a population whose own drop is known."""
    random, population, size = np.random.default_rng(1), 1500, 60
    truth, *finds = detectors(population, missed, random)
    before, after = (Matching(truth, each).by_class()["map"].mean() for each in finds)
    weights, covered, widths = resampling_weights(np.arange(size))[:201], [], []
    for _ in range(100):
        drawn = random.choice(population, size, replace=False)
        places = np.full(population, -1)
        places[drawn] = range(size)
        maps = []
        for each in finds:
            rows = np.c_[places[each[:, 0].astype(int)], each[:, 1:]]
            matching = Matching([truth[image] for image in drawn], rows[rows[:, 0] >= 0])
            maps.append(matching.resampled(weights)["map"])
        low, high = Resampled.between(*maps, size).interval
        covered.append(low <= before - after <= high)
        widths.append(high - low)
    assert np.mean(covered) >= 0.93
    assert np.mean(widths) < 0.25 * before


def masks_population(random, images):
    """Each image's shared and joint pixels of 4 classes, for a model and one a little worse."""
    union = random.lognormal(7, 1, (images, 4)) * (random.random((images, 4)) < 0.6)
    shared = union * random.beta(12, 2, union.shape)
    # Most images lose a few pixels at the edges, and a few lose many.
    lost = random.lognormal(-6.5, 1, union.shape) - random.lognormal(-7.5, 1, union.shape)
    return union, shared, shared * (1 - lost)


@pytest.mark.parametrize("size", [24, 100])
def test_the_miou_interval_covers_and_is_of_the_size_of_the_changes(size):
    random = np.random.default_rng(0)
    union, *shared = masks_population(random, 20_000)
    before, after = (100 * np.mean(each.sum(axis=0) / union.sum(axis=0)) for each in shared)
    weights = resampling_weights(np.arange(size))
    intervals = []
    for rows in random.integers(len(union), size=(300, size)):
        mious = (100 * np.mean(weights @ s[rows] / (weights @ union[rows]), axis=1) for s in shared)
        intervals.append(paired_drop(MIOU, *mious, size).interval)
    low, high = np.transpose(intervals)
    assert np.mean((low <= before - after) & (before - after <= high)) >= 0.95
    assert np.median(high - low) < 0.3
