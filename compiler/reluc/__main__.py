from reluc.cli import main

raise SystemExit(main())
