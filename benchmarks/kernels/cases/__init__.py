"""One file of cases for each family of plugins."""
