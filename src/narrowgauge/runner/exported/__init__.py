"""What `check.py` does in an exported folder."""
