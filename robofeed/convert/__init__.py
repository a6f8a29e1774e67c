"""Convert datasets into the store, or into any other format."""
