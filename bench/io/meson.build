# Cached file reads, on Weft and on libuv.
