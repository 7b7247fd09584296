"""Reading access logs: the formats, the client of each line, and the files."""
