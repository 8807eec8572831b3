"""Reads and writes snapshots, and reads YAML and JSON documents."""
