"""Writing, reading, hashing and downloading files."""
