"""The fits and verbs of moving windows, which have a result for each row."""
