"""Looks at all that a Redis holds."""


def all_stored(client, but=()):
    redis, found = client.store.db.client, []
    read = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"list": lambda name: redis.lrange(name, 0, -1),
        b"stream": redis.xrange,
        b"set": redis.smembers,
        b"zset": lambda name: redis.zrange(name, 0, -1),
        b"none": lambda name: None,
    }
    for name in redis.keys("*"):
        if not name.decode().startswith(but):
            found.append(repr((name, read[redis.type(name)](name))))
    return "\n".join(found)
