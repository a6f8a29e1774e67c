"""Which episodes (`Dataset`) and which steps (`Episode`)."""
