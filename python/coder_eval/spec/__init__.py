"""The blocks that people write in YAML, as frozen pydantic models."""
