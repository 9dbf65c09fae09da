"""A policy's mean value or gain, and differences of these, with confidence limits.

`occupancy` says how much each sample counts, `balance` what those weights miss in the tails, and
`untried` and `edges` how much of the future lies beyond the data. `estimator` joins them in an
`estimate`. `improvement` judges a policy on other episodes than chose it.
"""
