# What does no I/O. The unit tests use these too.
kv_parts = files('bytes.c', 'pile.c', 'reply.c', 'request.c', 'store.c', 'table.c', 'text.c')

kv_sources = kv_parts + files(
  'batch.c',
  'batch_run.c',
  'client.c',
  'client_list.c',
  'command.c',
  'execute.c',
  'expiry.c',
  'gather.c',
  'keys.c',
  'keyspace.c',
  'main.c',
  'output.c',
  'server.c',
  'session.c',
  'shard.c',
  'strings.c',
  'transaction.c',
  'visit.c',
)
