# The HTTP server.
