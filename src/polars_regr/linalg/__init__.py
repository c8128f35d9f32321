"""Grouped arrays, the QR summary and rank. Per-group arrays put the group first."""
