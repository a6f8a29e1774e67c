"""Files, object storage, workers and the console. Nothing here knows of robots."""
