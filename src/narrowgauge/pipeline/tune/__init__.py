"""What `narrowgauge tune` does with a project: make, judge, build and time its candidates."""
