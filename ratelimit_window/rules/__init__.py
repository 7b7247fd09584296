"""Rules and overrides: validating, matching and loading them."""
