"""Decodes the API server's protobuf responses."""
