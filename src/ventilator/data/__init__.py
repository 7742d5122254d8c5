"""Tables, breaths as arrays, features, folds and the pressure grid."""
