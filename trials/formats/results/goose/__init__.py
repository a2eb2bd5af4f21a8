"""Results of Goose."""
