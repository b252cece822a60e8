"""Encoders turn architectures into rows; predictors turn observed rows into a posterior."""
