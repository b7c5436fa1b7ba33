-- Records how a run ended, unless a later one has started. A tick that was
-- started but never ran is free again.
--
-- ARGV: claim, outcome, microseconds taken, error, next tick.
--
-- Returns 1 if it wrote, or else 0.
local key = KEYS[1]
local job = redis.call('hmget', key, 'claim', 'tick', 'attempts')
if job[1] ~= ARGV[1] then return 0 end
if ARGV[2] == 'missed' then
  -- A rerun that never began leaves the tick as crashed as it was.
  if job[3] ~= '1' then return 0 end
  if redis.call('hget', key, 't' .. job[2]) == ARGV[1] then redis.call('hdel', key, 't' .. job[2]) end
end
-- Deletes nothing, but gets the script past a server that is out of memory.
redis.call('hdel', key, '')
redis.call('hset', key, 'outcome', ARGV[2], 'took', ARGV[3], 'error', ARGV[4], 'next', ARGV[5])
return 1
