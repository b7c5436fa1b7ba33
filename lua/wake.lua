-- Sends a hint to an inbox: "s" or "p" for the kind of channel, then its name.
-- A refusal is ignored, since waiters also poll.
local function wake(inbox, topic)
  if inbox and inbox ~= '' then
    redis.pcall(string.sub(inbox, 1, 1) == 's' and 'spublish' or 'publish', string.sub(inbox, 2), topic)
  end
end
