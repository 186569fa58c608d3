"""This module makes ``python -m cohortrisk`` run the command line."""

from cohortrisk.cli import main

if __name__ == "__main__":
    main()
