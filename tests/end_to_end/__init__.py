"""The real gateway process, over SSH, on the testbed."""
