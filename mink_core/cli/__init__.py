"""The Typer application, shared option groups and the resumable prediction job."""
