"""One short script per stage: read settings, call the library, print."""
