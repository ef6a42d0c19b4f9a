"""Random programs, compiled against eager.

operations, control   the statements that a program is made of, written through `writer`
programs              Hypothesis's strategy, and a program's source
prelude               the data and the transformations, which a printed program includes
guards                bounds checks and poison for compiled code
exactness             whether a program has only one right result
checking              the comparison, and the shrinking of a program that fails it
"""
