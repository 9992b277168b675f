"""References and samples that are too long for a registry entry, a module for each family."""
