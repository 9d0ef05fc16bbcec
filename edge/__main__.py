"""`python -m edge` is the `swath` command."""

from edge.cli.main import main

main()
