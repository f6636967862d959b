"""One process of an agent: what it is given, how it is run and watched, and how it ended."""
