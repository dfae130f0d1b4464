"""The only place where bounds and covariates are converted and validated."""
