"""Running access logs through the ring, on the logs' own clock. No live counter is touched."""
