"""A trained model as plain arrays: what a run stores for serving, and how lists are made from it.

Evaluation and serving both rank through `stages.Stages`. Nothing here needs torch, RecBole or SciPy to do so.
"""
