"""The networks' numeric constants, for every backend. It imports nothing, so that the build can read it."""

LAYER_NORM_EPS = 1e-6
GROUP_NORM_EPS = 1e-5  # of shuffle attention
LEAKY_RELU_NEGATIVE_SLOPE = 0.05  # of IMDN and EIMDN
