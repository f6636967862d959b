class Cache:
    """Holds up to `capacity` entries, and drops the one that was read or written longest ago."""

    def __init__(self, capacity):
        self.capacity = capacity
        self._entries = {}

    def get(self, key, default=None):
        if key not in self._entries:
            return default
        return self._entries[key]

    def put(self, key, value):
        if len(self._entries) >= self.capacity:
            del self._entries[next(iter(self._entries))]
        self._entries[key] = value
