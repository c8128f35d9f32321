"""Which columns a model reads, in which role, and the terms that bases make of them."""
