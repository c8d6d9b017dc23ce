"""What a config says: its file, its overrides, and the keys and types that it may hold."""
