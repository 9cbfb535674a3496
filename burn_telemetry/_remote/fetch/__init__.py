"""Reading runs from a URL: they are fetched into the cache, and then read as any folder is."""
