"""Results, and the folder and report that hold them."""
