"""What every part shares: errors, files, graphs, and the types of settings."""
