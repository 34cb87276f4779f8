"""How each shape's work is divided, and what a part does."""
