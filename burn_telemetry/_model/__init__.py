"""What every other part speaks of: records, values, options, names and errors."""
