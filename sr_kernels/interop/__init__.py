"""Integration with other tools. Each module requires the optional dependency group of the same name."""
