from dataflow.cli.main import main

raise SystemExit(main())
