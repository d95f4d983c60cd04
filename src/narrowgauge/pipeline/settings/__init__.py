"""From the configuration to one file of typed settings for each stage."""
