"""From the HLO graph to a program of fused kernels over planned buffers.

placement   which values go to memory; the rest are computed where they are read
stages      a loop nest for each stored value, from the `elements` rules
grouping    nests merge into kernels, which keep what they share in registers or in cache
buffers     updates in place, and addresses by liveness
"""
