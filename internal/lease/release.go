package lease

import (
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
)

const (
	// ReleaseWait is how long a release is tried before it is left to the background.
	ReleaseWait = 2 * time.Second
	// A hold this new is likely still alone in the hash.
	brandNew = 5 * time.Millisecond
)

// Release removes the owner of a lease that has no users. It returns nil if a
// user has come since, or the lease has ended. With inline set the caller may do
// the I/O itself, until interrupt is closed.
//
// The call ends when Redis has answered, with ErrGone if it did not have the
// owner, or when the release has been left to the background.
func (l *Lease) Release(inline bool, interrupt <-chan struct{}) *transport.Call {
	now, manner := mono.Now(), protocol.HandOver
	l.mu.Lock()
	left := l.Until().Sub(now)
	if l.sole && now.Sub(l.born) < brandNew {
		manner = protocol.Hopeful
	}
	ours := len(l.uses) == 0 && l.end(hold.ErrReleased)
	l.mu.Unlock()
	if !ours {
		return nil
	}
	c := l.keeper.newCall(lua.Command{}, now.Add(ReleaseWait), time.Second)
	c.Inline, c.Interrupt = inline, interrupt
	l.remove(c, manner, left)
	return c
}

// remove sends c as a release. The lease had that much trust left.
func (l *Lease) remove(c *transport.Call, manner protocol.Manner, left time.Duration) {
	c.Command = l.object.Release(l.object, l.owner, manner)
	c.Then = func(c *transport.Call) (resent bool) {
		if resent = manner == protocol.Hopeful && c.Err == nil && c.Reply.Int() <= 0; resent { // someone has come since
			c.Inline = false
			l.remove(c, protocol.HandOver, left)
		} else {
			c.Err = l.removed(c, left)
		}
		return resent
	}
	l.keeper.send(c)
}

// removed follows up the last call of a removal, and returns its outcome.
func (l *Lease) removed(c *transport.Call, left time.Duration) error {
	k := l.keeper
	defer k.countOut()
	switch {
	case c.Err != nil:
		// Trust ends early, so Redis has the hold for a little more than was left.
		k.Discard(l.object, l.owner, left+left/8+time.Second, l.unsure)
		return c.Err
	case l.unsure:
		k.Discard(l.object, l.owner, 0, true)
	default:
		k.remember(l.object, l.owner)
	}
	if c.Reply.Int() <= 0 {
		if k.missing(l.object, l.owner, 0); !c.Unsure { // or else an earlier attempt will have done it
			return ErrGone
		}
	}
	return nil
}

// Abandon removes in the background the owner of a lease that was lost, trying
// for as long as retry. Redis keeps a hold for longer than it is trusted.
func (l *Lease) Abandon(retry time.Duration) (done <-chan struct{}) {
	return l.keeper.Discard(l.object, l.owner, retry, l.unsure)
}

// Yield ends a lease that has no users, and leaves its owner in Redis for the
// caller to transfer. It reports whether it did.
func (l *Lease) Yield() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ended := len(l.uses) == 0 && l.end(hold.ErrReleased)
	if ended {
		l.keeper.countOut()
	}
	return ended
}
