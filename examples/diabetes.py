"""The Lasso on scikit-learn's diabetes data, with intervals that allow for the selection.

python examples/diabetes.py
"""

import numpy as np
from sklearn.datasets import load_diabetes

import symcrb as sc

features, progression = load_diabetes(return_X_y=True, as_frame=True)  # centred, unit columns
x = progression - progression.mean()  # which takes the intercept out
(rss,) = np.linalg.lstsq(features, x)[1]
sigma = np.sqrt(rss / (len(x) - features.shape[1] - 1))  # from all ten columns, and taken as known

# `symcrb fit examples/diabetes.py` reads these two names.
problem = sc.linear_problem(features, sigma, sc.Lasso(190))
data = {"x": x}

if __name__ == "__main__":
    print(problem.fit(data))
