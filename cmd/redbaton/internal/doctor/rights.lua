-- Tries each command that redbaton's scripts use, on KEYS[1], and returns those
-- that are refused. ARGV[1] is the key's life in ms, in case DEL is one of them.
local key, refused = KEYS[1], {}

local function try(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    table.insert(refused, command)
    return false
  end
  return true
end

try('time')
try('exists', key)
try('pttl', key)
try('get', key)
try('set', key, 1, 'xx')
try('hget', key, 'a')
try('hmget', key, 'a')
try('hgetall', key)
try('hlen', key)
try('hscan', key, 0)
try('hdel', key, 'a')
if try('pexpire', key, ARGV[1]) then
  try('hset', key, 'a', 1)
  try('hsetnx', key, 'a', 1)
  redis.call('pexpire', key, ARGV[1])
end
try('del', key)
return refused
