"""`python -m minijax`, the same as the `minijax` command."""

from minijax.cli.main import main

if __name__ == "__main__":
    main()
