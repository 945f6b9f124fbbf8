"""From captures and data sets on disk to the input and target views that a backbone is given."""
