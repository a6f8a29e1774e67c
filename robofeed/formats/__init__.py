"""One package for each format, with its reader and its writer. Formats know bytes, not robots."""
