"""What people read: the page, verdicts as text, and plots."""

from pathlib import Path

TEMPLATES = Path(__file__).parent / "templates"
