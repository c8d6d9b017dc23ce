"""The public calls. Each checks its arguments, hands the work to `execution`, and labels the results."""
