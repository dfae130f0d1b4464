"""One file a suite, each with a list ``CASES``; every file here is found automatically."""
