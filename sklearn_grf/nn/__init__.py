"""Plain torch: flows, solvers, objectives and queries."""
