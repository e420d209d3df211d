"""Which pods must go for a gang to fit: by force for a remedy, or in time for a reservation."""
