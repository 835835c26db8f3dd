eviction: lru
