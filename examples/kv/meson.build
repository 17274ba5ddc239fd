# weft-kv
