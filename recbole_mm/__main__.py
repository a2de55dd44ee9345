from recbole_mm.cli import main

raise SystemExit(main())
