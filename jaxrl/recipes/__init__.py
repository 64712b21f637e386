"""What turns a function into a recipe, and what a run folder needs to know of one."""
