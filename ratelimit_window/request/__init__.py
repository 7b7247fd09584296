"""Reading a request: its address, user, fields and route."""
