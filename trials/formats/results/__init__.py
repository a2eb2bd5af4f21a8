"""Reads the result files of other tools. `discovery` says how to add a format."""
