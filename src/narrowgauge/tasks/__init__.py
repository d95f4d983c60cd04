"""The kinds of model that narrowgauge can score, one class each."""
