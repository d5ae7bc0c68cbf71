"""Networks, their typed configs and the model folder."""
