"""What a limit is, what it is called, and which views have it."""
