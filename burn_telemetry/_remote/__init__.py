"""Runs in a bucket: the store, the layout in it, uploading and fetching."""
