"""The commands. Each imports the numerical libraries itself, so that `--help` is instant."""
