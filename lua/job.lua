-- The record of a job: its latest run, and which ticks have been started.
--
-- Each recent tick has a field t<tick> with the claim that started it, and a
-- place in the list #first..#last. Ticks up to the floor are all taken. Ticks
-- may start out of order, because instances' clocks differ.
local key = KEYS[1]
local WINDOW = 60000 -- ms for which an earlier tick may follow a later one
local REMEMBERED = 16384

local function text(n) return string.format('%.0f', n) end

local time = redis.call('time')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local names = {'tick', 'outcome', 'holder', 'started', 'took', 'error', 'next', 'schedule', 'crashed',
  'claim', 'attempts', 'floor', 'first', 'last', 'finder'}
local values, job = redis.call('hmget', key, unpack(names)), {}
for i, name in ipairs(names) do job[name] = values[i] end
local floor = tonumber(job.floor or 0)

local function taken(tick, claim)
  local by = redis.call('hget', key, 't' .. tick)
  return by ~= claim and (by or tonumber(tick) <= floor)
end
