"""`hpcql check`: goes through each cluster step by step, and names the remedy for each failure."""
