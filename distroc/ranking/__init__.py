"""AUC, DeLong intervals and the volume under the surface, straight from scores."""
