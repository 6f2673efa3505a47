"""How each kind of model is fitted: to one training set, or by a fast route to many."""
