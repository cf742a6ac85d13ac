"""Labels, object tables, trajectories and point clouds, derived from the results in an output directory."""
