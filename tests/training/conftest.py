from sr_kernels.training.recipe import Recipe

RECIPE = Recipe(model="fecan-tiny", scale=3, steps=100, batch_size=64, patch_size=4, learning_rate=1e-3)
