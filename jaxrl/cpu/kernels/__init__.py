"""Matrix products, and the arithmetic around them, as machine code that is built for their exact shapes.

`rewrite.py` is a pass over a finished jaxpr, after `grad` and `vmap`. It flattens the calls (`inlining.py`), reads
layout operations as strides (`views.py`), finds the products (`products.py`), and joins them with their neighbors
(`groups.py`). Each group is described by a `Nest`. `tiling.py` cuts a nest into blocks, `loops.py` writes it as LLVM
IR, and `machine.py` compiles that and hands it to XLA. `threads.py` shares out the blocks, when `sharing.py` allows.
`support.py` says whether any of this may be used.
"""
