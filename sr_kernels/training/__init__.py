"""Training and evaluation: recipes, datasets, the loss, the optimizers and the training loop."""
