# tests/system/test_unit_io.py runs these.
