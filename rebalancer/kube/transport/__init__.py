"""The connection to the API server: credentials, TLS, proxies, rate limiting and retries."""
