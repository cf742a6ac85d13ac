"""Registration, deskewing and overlap validation of two frames."""
