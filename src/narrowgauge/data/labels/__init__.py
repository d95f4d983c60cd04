"""Reading the truth: classes, boxes, keypoints, masks and reference pictures."""
