"""`python -m jaxtilt` is the `jaxtilt` command."""

from jaxtilt.cli import main

if __name__ == "__main__":
    main()
