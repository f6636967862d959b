"""Grading with no agent: a run that was recorded, or any folder."""
