"""Reads word vectors and scores them."""
