-- Counts a participant down, or waits, or only looks.
--
-- The hash has: count; done; a field +<participant> for each that has counted
-- down; and the inboxes of waiting clients, as @<inbox> and as a list #1..#inboxes.
--
-- ARGV: count, TTL in ms (0: only look), participant (empty: wait), inbox.
--
-- Returns {count-downs still needed, the count that the latch was made with}.
local key, count, ttl, participant, inbox = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

--#include wake.lua

local stored = redis.call('hmget', key, 'count', 'done', 'inboxes')
local made, done, inboxes = tonumber(stored[1] or count), tonumber(stored[2] or 0), tonumber(stored[3] or 0)
if ttl == 0 or made ~= tonumber(count) or (done == made and participant == '') then
  return {made - done, made}
end

if participant == '' then
  if inbox ~= '' and redis.call('hsetnx', key, '@' .. inbox, 1) == 1 then
    inboxes = inboxes + 1
    redis.call('hset', key, '#' .. inboxes, inbox)
  end
elseif done < made and redis.call('hsetnx', key, '+' .. participant, 1) == 1 then
  done = done + 1
  for i = 1, done == made and inboxes or 0 do wake(redis.call('hget', key, '#' .. i), key) end
end
redis.call('hset', key, 'count', count, 'done', done, 'inboxes', inboxes)
if redis.call('pttl', key) < ttl then redis.call('pexpire', key, ARGV[2]) end
return {made - done, made}
