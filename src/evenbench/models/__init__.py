"""Fetch pretrained models and tokenizers from Hugging Face and Kaggle."""

#: The part of the cache that holds what was made from the models of `infer`.
EXPORTS = "exports"
