"""One adapter for each agent: its keys, its contract, and how it is launched."""
