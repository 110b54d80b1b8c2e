"""Runs operations: parsing within limits, and planned execution."""
