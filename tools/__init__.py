"""Scripts that check, document and package the source."""
