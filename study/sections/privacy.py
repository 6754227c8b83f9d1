from ..privacy import public_recipe

__all__ = ["public_recipe"]
