"""Finding, reading and sealing traces."""
