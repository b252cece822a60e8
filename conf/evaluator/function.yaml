# Calls your function with an architecture's string, and takes the number it returns. Needs `direction`.
_target_: trp_lightning.evaluators.function_evaluator
function: null  # module:name or file.py:name
