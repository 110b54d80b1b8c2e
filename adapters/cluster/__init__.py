"""The cluster layer: all that is done once for every scheduler. `fleet.py` is the way in."""
