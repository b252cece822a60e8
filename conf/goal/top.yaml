# The paper's search: rank once, then evaluate the best predicted.
extra: 50
