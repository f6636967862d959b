"""The services of a Compose file, which run beside the agent's container."""
