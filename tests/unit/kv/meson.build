# weft-kv's cmocka programs
