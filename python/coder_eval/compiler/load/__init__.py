"""Finds the files, and reads each on its own."""
