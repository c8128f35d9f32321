"""The public doors. Arguments are checked here, before any data is read."""
