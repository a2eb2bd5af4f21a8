"""The slow first half of an import, which stores new attempts where nobody sees them yet."""
