"""`narrowgauge upgrade`: a project brought up to this release, with no edit lost."""

from narrowgauge.commands.upgrade.command import upgrade_project

__all__ = ["upgrade_project"]
