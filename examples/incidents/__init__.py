"""Six recorded incidents, the code that caused them, and a cut-point test for each."""
