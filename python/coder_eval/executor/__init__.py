"""Runs a plan. It reads no YAML and decides nothing about configuration."""
