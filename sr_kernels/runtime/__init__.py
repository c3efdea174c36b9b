"""Registration, dispatch, first-use validation, the fusion guard, and loading and launching kernels."""
