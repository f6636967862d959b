"""A report, laid out for people and for programs."""
