"""An emulated machine with real NIC drivers, for tests/lab and tests/deploy."""
