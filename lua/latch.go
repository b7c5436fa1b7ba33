package lua

import "time"

var latch = load("latch.lua")

func always(Reply) bool { return true }

// CountDown counts a participant down once, and keeps the latch for ttl.
func CountDown(key string, count int, ttl time.Duration, participant string) Command {
	return latch().command(key, always, count, millis(ttl), participant, "")
}

// AwaitLatch asks to have key sent to inbox when the latch opens, and keeps a
// closed latch for ttl. With a ttl of 0 it only looks.
func AwaitLatch(key string, count int, ttl time.Duration, inbox string) Command {
	return latch().command(key, nil, count, millis(ttl), "", inbox)
}

// Latch reads the reply to [CountDown] or [AwaitLatch].
func (r Reply) Latch() (left, count int) { return int(r.at(0).Int()), int(r.at(1).Int()) }
