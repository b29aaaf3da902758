"""The `jaxrl-pess` command: one file for each subcommand."""
