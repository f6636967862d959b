"""Turns settings into the plan's values, pinned inputs and fingerprints."""
