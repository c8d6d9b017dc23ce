"""Update rules, optax's catalogue, optimizers built from settings, and the adapter that steps any of them."""
