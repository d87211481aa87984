"""`np.linalg`."""
