"""Digdag workflows: a `.dig` file is read, checked, and given to the runner as nodes."""
