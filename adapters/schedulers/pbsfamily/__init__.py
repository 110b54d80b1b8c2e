"""What PBS and Torque keep from their common ancestor: ids, attribute names, most of qsub, and the action commands."""
