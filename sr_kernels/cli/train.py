"""`sr-kernels train`."""

from argparse import Namespace
from dataclasses import replace

from ..distributed import init_distributed
from ..training.loop import train_model
from ..training.recipe import list_zoo_recipes, load_recipe
from ..training.run_directory import load_saved_recipe
from .messages import print_message
from .options import choose_device


def run(arguments: Namespace) -> int:
    recipe = load_recipe(arguments.recipe)
    if arguments.resume and arguments.recipe in list_zoo_recipes():  # zoo recipes change between releases
        saved_recipe = load_saved_recipe(arguments.out)
        recipe = saved_recipe if saved_recipe and saved_recipe.model == recipe.model else recipe
    recipe = replace(recipe, steps=arguments.steps or recipe.steps, scale=arguments.scale or recipe.scale)
    with init_distributed(choose_device(arguments.device)) as context:
        train_model(
            recipe, arguments.data, arguments.out, context, arguments.valid, arguments.weights, arguments.resume
        )
        if context.is_main_process:
            print_message(f"the weights are in {arguments.out}")
    return 0
