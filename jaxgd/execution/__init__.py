"""The one scan, compiled for tiles of runs and executed in blocks. It knows no particular loss or optimizer."""
