# Programs for tests/system/test_takeover.py.
