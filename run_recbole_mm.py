"""The same program as the installed `recbole-mm`."""

from recbole_mm.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
