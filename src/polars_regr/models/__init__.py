"""Models: frozen options, how to solve, and which verbs apply."""
