"""The `mink-seg` command, with one module per subcommand. Heavy imports are deferred to keep `--help` fast."""
