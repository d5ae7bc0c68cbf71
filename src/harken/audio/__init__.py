"""Reading audio, log-mel features, augmentation and pauses."""
