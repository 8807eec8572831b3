"""Everything that sends a request to the user's servers: the API server, Prometheus and a Pushgateway."""
