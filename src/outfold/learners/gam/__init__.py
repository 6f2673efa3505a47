"""The search by which ``gam`` finds its curves, levels and pairs.

The linear predictor is an intercept plus some terms. A term has an effect for each of its bins, and
those effects are a sum of components, such as a line and some slow waves:

    eta[row] = intercept + sum over components of (basis @ b)[codes[row]]

A ``basis`` is (bins, columns), and its coefficients have the prior b ~ N(0, dispersion / strength).
Each Newton step gives every component the strength that maximises the marginal likelihood, and
keeps it only if that gains more than a price. With one column to a component and no price, this is
Tipping and Faul's (2003) fast sparse Bayesian learning.

Each file builds on those above it:

    likelihoods  each row's score and curvature, in any family
    binning      a column as bins, and the lines and waves along them
    evidence     the gain in marginal likelihood, from scores and their measured variance
    blocks       a term's components
    written      the terms that the formula writes out, in the same form
    posterior    the joint posterior of many components
    steps        the prices, and one Newton step that adds and drops components
    pairs        the interactions of two columns
    search       the order of the steps
    learner      from the training rows to a fitted model
"""
