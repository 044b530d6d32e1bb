"""Fetch pretrained models and tokenizers from Hugging Face and Kaggle."""
