"""``python -m cohortrisk``."""

from cohortrisk.cli import main

if __name__ == "__main__":
    main()
