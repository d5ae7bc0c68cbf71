"""What a recogniser returns, and its file formats."""
