-- Draws the next fencing token. The clock is a floor, so that tokens go on
-- rising after the counter is lost.
local time = redis.call('time')
local token = math.max(time[1] * 1e6 + time[2], tonumber(redis.call('get', KEYS[1]) or 0) + 1)
redis.call('set', KEYS[1], string.format('%.0f', token))
return token
