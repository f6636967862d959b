"""Criteria that count what the agent called."""
