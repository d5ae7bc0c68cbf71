"""Audio in, transcript out, and the scoring of transcripts."""
