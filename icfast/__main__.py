"""``python -m icfast``."""

from icfast.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
