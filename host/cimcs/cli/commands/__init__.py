"""One module per subcommand. Each defines `command`, and defers its slow imports to the call."""
