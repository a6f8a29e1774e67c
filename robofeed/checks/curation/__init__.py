"""Find the demonstrations that are whole and wrong.

`movement` and `footage` reduce an episode to a few kilobytes, which are cached. Each rule compares
those across a dataset. No rule knows a unit: a column is judged by its own noise and range.
"""
