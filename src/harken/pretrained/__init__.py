"""Public models: each family's config and tensor names, mapped onto our own modules."""
