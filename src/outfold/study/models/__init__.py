"""The models, by topic. Model text is only a spelling of these classes.

A model that ``outfold/__init__.pyi`` lists is public, and its ``word`` can be written as text.
"""
