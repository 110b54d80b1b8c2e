"""Runs a command, over SSH or on this machine."""
