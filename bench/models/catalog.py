"""The recipes by name."""

import argparse

from bench.models.applications import APPLICATIONS
from bench.models.exporting import Recipe, name_of
from bench.models.families import FAMILIES
from bench.models.others import OTHER_MODELS
from bench.models.workloads import WORKLOADS

RECIPES = {name_of(recipe): recipe for recipe in (*WORKLOADS, *APPLICATIONS, *OTHER_MODELS, *FAMILIES)}


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(RECIPES)}")
    return RECIPES[name]
