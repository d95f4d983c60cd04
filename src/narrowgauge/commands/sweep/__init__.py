"""`narrowgauge sweep`: points of the configuration, each run as a named DVC experiment."""
