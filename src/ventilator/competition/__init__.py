"""Downloads and submissions, through the official Kaggle client."""
