# The benchmarks of tools/bench_pool.py.
