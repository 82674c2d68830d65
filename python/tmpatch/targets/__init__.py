"""All that a target's author needs."""
