/* A keyed hash, for tables and shards whose keys a client chooses. Any thread may call it. */
#pragma once

#include <weft/api.h>

WEFT_BEGIN_API

/* Fill it with getrandom, and keep it secret. */
typedef struct weft_hash_key {
    uint64_t words[2];
} weft_hash_key;

/*
 * Returns the SipHash-1-3 of the data. Without the key nobody can choose inputs that collide, even
 * after seeing hashes.
 */
uint64_t weft_hash(const weft_hash_key *key, const void *data, size_t size);

WEFT_END_API
