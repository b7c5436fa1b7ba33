-- Removes an owner, be it holder or waiter, and wakes those who fit next.
--
-- ARGV: owner, Redisson's channel (default none).
--
-- Returns 0 if the owner held nothing, or else 1 plus the number of listeners
-- that Redisson's channel is known to have.
local key, id = KEYS[1], ARGV[1]
if redis.call('hdel', key, id) == 1 then
  local result = 1
  if ARGV[2] then
    -- Java listens to one kind or the other, and they do not reach each other.
    for _, publish in ipairs({'spublish', 'publish'}) do
      local heard = redis.pcall(publish, ARGV[2], '0')
      if type(heard) == 'number' then result = result + heard end
    end
  end
  return result
end

--#include wake.lua
--#include object.lua

local e = load() and entry(id)
if not e then return 0 end
remove(id, e)
dispatch()

-- Once a long lease has left, the key must not stay for it. The holders are
-- looked over only when they are few, and their deadlines may lie far apart.
local holders = 0
for _, n in pairs(header.limits) do holders = holders + n end
if holders > 0 and holders <= 16 and header.last - math.max(header.soon, now) > 60000 then
  local holder = header.h1
  header.soon, header.last = NEVER, 0
  while holder do
    local other = entry(holder)
    header.soon, header.last, holder = math.min(header.soon, other.t), math.max(header.last, other.t), other.n
  end
end
save()
return (e.c and e.c > 0 and e.t > now) and 1 or 0
