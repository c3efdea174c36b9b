"""The zoo of recipes, model cards and weights. It is installed as `sr_kernels_zoo`."""
