"""Which commands each scheduler has, and what their output means."""
