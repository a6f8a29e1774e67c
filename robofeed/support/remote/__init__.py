"""Object storage: paths in a bucket, ranged reads, a local cache, and a writer's lease.

Nothing here imports fsspec until a URL is used.
"""
