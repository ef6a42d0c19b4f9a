"""The graph that the compiler optimises, with its text form, verifier and evaluator."""
