"""From tracks to what a model reads: origins, their histories, and the rows that follow them."""
