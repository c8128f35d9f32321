"""Arrays in, arrays out. Each solver works on all groups at once."""
