"""Object association and velocity filtering across the frames of a stream."""
