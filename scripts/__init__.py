"""Tools for working on the project. None is installed."""
