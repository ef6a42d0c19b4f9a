"""Branches and loops that stay single equations in a jaxpr, and become native control flow."""
