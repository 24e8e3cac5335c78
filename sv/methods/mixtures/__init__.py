"""Gaussian mixtures and factor analysis on their statistics."""
