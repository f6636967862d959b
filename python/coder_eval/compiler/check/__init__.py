"""Mistakes that show only when valid parts are put together."""
