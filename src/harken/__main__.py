"""`python -m harken`, which is how torchrun starts it."""

from harken.cli.main import main

main()
