-- Reads one page of a lock's hash, with the clocks that make sense of it.
--
-- ARGV: HSCAN cursor.
--
-- Returns {next cursor, server's time in ms, TTL, header or '', field, value...}.
local key = KEYS[1]
local time = redis.call('time')
local page = redis.call('hscan', key, ARGV[1], 'count', 256)
local reply = {
  page[1],
  string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000)),
  string.format('%.0f', redis.call('pttl', key)),
  redis.call('hget', key, '~') or '',
}
for i, text in ipairs(page[2]) do reply[4 + i] = text end
return reply
