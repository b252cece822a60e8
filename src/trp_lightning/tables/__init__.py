"""Read trial results from tables and other tools' exports, and write CSV files.

``reading.read_rows`` is the pipeline: ``sources`` loads text, ``table`` and ``header`` find the columns,
a module of ``formats`` groups the rows into runs, and ``validation`` checks them.
"""
