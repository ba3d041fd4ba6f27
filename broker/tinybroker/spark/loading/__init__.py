"""`load`: files, DataFrames and archives into a topic, exactly once.

The driver finds the files (`sources`), and cuts them into blocks (`staging`). The executors type,
encode and check every row (`checking`). The driver compares what they found with earlier loads
(`history`, `planning`), and the executors write what is left (`writing`, `producing`).
"""
