-- Reads or records that a call of Once has succeeded.
--
-- ARGV: the window in ms, to record; none, to read.
--
-- Returns 1 if success is on record, or else 0.
local key = KEYS[1]
if ARGV[1] then
  local left = redis.call('pttl', key)
  local window = string.format('%.0f', math.max(tonumber(ARGV[1]), left))
  if left == -2 then
    redis.call('del', key) -- deletes nothing, but gets past a server that is out of memory
    redis.call('set', key, 1, 'px', window)
  else
    redis.call('pexpire', key, window)
  end
  return 1
end
if redis.call('exists', key) == 1 then return 1 end
-- A write for WAIT to cover: a primary that has been replaced would not know.
redis.call('set', key, 0)
redis.call('del', key)
return 0
