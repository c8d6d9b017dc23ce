"""Plans runs as blocks, and carries them out on threads, devices or a cluster, into memory or a file."""
