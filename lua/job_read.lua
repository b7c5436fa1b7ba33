-- Reads a job's record.
--
-- ARGV: tick in ms, the caller's claim.
--
-- Returns {server's time in ms, 1 if another has taken the tick, then the
-- record's fields from tick to crashed}.

--#include job.lua

local reply = {now, taken(ARGV[1], ARGV[2]) and 1 or 0}
for i = 1, 9 do reply[2 + i] = values[i] or '' end
return reply
