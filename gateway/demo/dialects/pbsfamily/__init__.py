"""What the dialects of PBS and Torque have in common."""
