"""What a fit leaves: storing it, and reading it as values for cells and groups."""
