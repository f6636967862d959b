"""Merges the five layers into the settings of a task under a variant."""
