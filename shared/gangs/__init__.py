"""Which pods form a gang, and what the gang asks for."""
