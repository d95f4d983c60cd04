"""What the subcommands of `narrowgauge` do."""
