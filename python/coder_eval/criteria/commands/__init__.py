"""Criteria that run a program on the agent's work."""
