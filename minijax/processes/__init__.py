"""Named axes, and the job of MPI processes that such an axis may span.

`axes`, `collectives` and `replicas` hold the primitives. `job`, `resources`, `agreement` and
`groups` run them; only `job` imports mpi4py, and only under a launcher.
"""
