"""A reader for each kind of corpus. Each yields utterances, and a problem in the place of any bad one."""
