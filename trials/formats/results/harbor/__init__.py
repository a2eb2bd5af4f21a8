"""Results of Harbor."""
