"""The command line: ``icfast fit``, ``icfast predict`` and ``icfast scan``."""
