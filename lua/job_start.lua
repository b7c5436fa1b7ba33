-- Marks a tick as started. The caller holds the job's lock, so a run that is
-- still marked as running has crashed.
--
-- ARGV: tick in ms, claim, holder, the server's time after which the lock may
-- be gone, attempts allowed for a tick, next tick, schedule, the holder that was
-- on record before the lock was taken.
--
-- Returns {the tick to run, or 0 if it is taken, or -1 if the call came late;
-- the tick that was found crashed, or 0}. The tick to run may be the crashed one.

--#include job.lua

local tick, claim, holder = ARGV[1], ARGV[2], ARGV[3]
-- A copy may arrive after its lock was released, well before that would expire.
-- It must neither start its tick again nor take a later run for crashed.
local current = (job.holder or '') == ARGV[8] or (job.holder == holder and job.outcome == 'running')
if not current or now >= tonumber(ARGV[4]) then return {-1, 0} end

local crashed, attempts, mine = job.finder == holder and tonumber(job.crashed) or 0, 1, false
if job.outcome == 'running' and job.claim == claim then
  tick, attempts, mine = job.tick, job.attempts, true
elseif job.outcome == 'running' then
  crashed = tonumber(job.tick)
  redis.call('hset', key, 'outcome', 'crashed', 'crashed', job.tick, 'finder', holder)
  if tonumber(job.attempts) < tonumber(ARGV[5]) then
    tick, attempts, mine = job.tick, job.attempts + 1, true
  end
end
if not mine and taken(tick, claim) then return {0, crashed} end

local first, last = tonumber(job.first or 1), tonumber(job.last or 0)
if redis.call('hset', key, 't' .. tick, claim) == 1 then
  last = last + 1
  redis.call('hset', key, '#' .. text(last), tick)
end
floor = math.max(floor, tick - WINDOW)
for _ = 1, 4 do
  local oldest = first < last and redis.call('hget', key, '#' .. text(first))
  if not oldest or (tonumber(oldest) > floor and last - first < REMEMBERED) then break end
  redis.call('hdel', key, '#' .. text(first), 't' .. oldest)
  floor, first = math.max(floor, tonumber(oldest)), first + 1
end

redis.call('hset', key, 'tick', tick, 'outcome', 'running', 'holder', holder, 'started', text(now), 'took', 0,
  'error', '', 'next', ARGV[6], 'schedule', ARGV[7], 'claim', claim, 'attempts', attempts,
  'floor', text(floor), 'first', text(first), 'last', text(last))
return {tonumber(tick), crashed}
