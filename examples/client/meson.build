# The connection pool and the HTTP client.
