"""Criteria that read the files that the agent left."""
