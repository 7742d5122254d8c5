"""The run folder and what is made from it: jobs, predictions, scores, ensembles, reports."""
