"""What a user of glum would run on the French file: ``python glum_script.py FILE``."""

import sys

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from sklearn.metrics import mean_poisson_deviance

policies = pd.read_parquet(sys.argv[1])
factors = policies[["Area", "VehBrand", "VehGas", "Region"]].astype("category")
numbers = policies[["VehPower", "VehAge", "DrivAge", "BonusMalus"]].astype(float)
x = pd.concat([numbers, np.log(policies["Density"]), factors], axis=1)
exposure = policies["Exposure"]
rate = policies["ClaimNb"] / exposure
predicted = np.empty(len(policies))
for fold in policies["fold"].unique():
    held_out = (policies["fold"] == fold).to_numpy()
    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True)
    model.fit(x[~held_out], rate[~held_out], sample_weight=exposure[~held_out])
    predicted[held_out] = model.predict(x[held_out])
print(mean_poisson_deviance(rate, predicted, sample_weight=exposure))
