"""Requests to the model API, through the anthropic SDK. Runs and the gateway share them."""
