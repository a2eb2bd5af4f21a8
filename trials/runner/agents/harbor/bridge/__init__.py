"""This package runs in Harbor's environment. It may import only those of our modules that need no library."""
