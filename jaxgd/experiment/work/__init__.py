"""From a config to results: its problem, runs, sweeps, comparisons and figures."""
