"""From the stages' outputs to a run's figures."""
