"""Object storage and the Hub: paths in a bucket, ranged reads, a local cache, and a writer's lease.

Nothing here imports fsspec or `huggingface_hub` until a URL is used.
"""
