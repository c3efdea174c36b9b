"""The compiler from an op's reference to the program of its backward pass, which `runtime` runs."""
