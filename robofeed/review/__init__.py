"""The review page: a local server, and in `page/` the files that a browser runs."""
