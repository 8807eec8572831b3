"""The implementations of the commands. Each command imports its handler when it runs, so `--help` starts quickly."""
