"""One running cluster: its snapshot, look-ups, submissions, watchers and stored state."""
