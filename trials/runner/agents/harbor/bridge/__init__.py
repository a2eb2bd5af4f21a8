"""Runs in Harbor's environment. Of our own code it may import only what needs no library."""
