"""The `minijax` command."""
