"""How a module is lowered, compiled and run."""
