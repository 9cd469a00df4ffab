"""The `wfb` command."""
