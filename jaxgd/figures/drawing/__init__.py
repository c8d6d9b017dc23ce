"""The second stage: scenes on matplotlib axes, and as files. Nothing here imports JAX."""
