"""Writers of files for other programs. Every write is atomic."""
