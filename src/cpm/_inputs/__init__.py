"""What the user gives, checked once: cells, expression, bulk samples, genes and study designs."""
