"""From a log, with many lines for each customer, patient or user, to a row for each."""
