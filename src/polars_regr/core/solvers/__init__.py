"""One solver a file. Each works on all groups at once."""
