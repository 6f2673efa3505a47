"""The models as users write them, in text or in Python. Each makes a learner for a study.

A model that ``outfold/__init__.pyi`` lists is public, and its ``word`` can be written as text.
"""
