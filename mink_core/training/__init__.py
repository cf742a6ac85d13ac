"""The training loop (`loop`), the interface that a task implements (`task`), and configuration files (`config`)."""
