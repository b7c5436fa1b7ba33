package transport

import (
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/pool"
	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/internal/rediserr"
)

var (
	errDemoted = errors.New("the server is not the primary")
	errAgain   = errors.New("what is needed of the server keeps changing")
)

// hidden reports whether the server lacks a command, or denies it to this user.
func hidden(err error) bool {
	class := rediserr.Of(err)
	return class == rediserr.Denied || class == rediserr.Unknown && !redis.IsAuthError(err)
}

// A verdict is what a trailer means for the replies before it.
type verdict struct {
	err error // why writes do not count, if they do not
	// opens is when to try again, if err only means that it is too soon.
	opens mono.Time
	// grantsOnly is set if only the commands that grant are affected.
	grantsOnly bool
}

func (w *watch) refusesWait(err error) verdict {
	err = fmt.Errorf("%w: the server refuses WAIT; allow it, or accept the risk with WithReplicaAck(false): %s", hold.ErrNotReplicated, err.Error())
	if !w.router.hasWaited() {
		err = rediserr.Permanent(err)
	}
	return verdict{err: err}
}

func (w *watch) unavailable(err error) verdict {
	if rediserr.Of(err) == rediserr.Replica || errors.Is(err, errDemoted) {
		return verdict{err: w.node.describe(errDemoted)}
	}
	return verdict{err: rediserr.Unavailable(w.node.describe(err))}
}

// judge takes in a trailer that was sent behind calls in slot s.
func (w *watch) judge(c *pool.Conn, t trailer, wrote bool, sent mono.Time, s int) verdict {
	v := w.learn(c, t, wrote, sent)
	if errors.Is(v.err, errDemoted) {
		c.Retire()
		w.node.demoted()
		return v
	}
	if t.asksInfo() {
		w.date(c, s)
	}
	if v.err != nil || !wrote && !w.isFull() {
		return v
	}
	if v = w.weigh(t, wrote); errors.Is(v.err, hold.ErrNotReplicated) {
		w.router.refresh(w.node) // a primary that its replicas do not hear may have been replaced
	}
	return v
}

// learn feeds the state with a trailer, and returns an error if some of it failed.
func (w *watch) learn(c *pool.Conn, t trailer, wrote bool, sent mono.Time) verdict {
	if (t.Wait || t.Info || t.Syncs) && !w.pool.Current(c) {
		return w.unavailable(errDemoted)
	}
	if t.Syncs {
		info, err := t.readInfo(false)
		if err != nil {
			return w.unavailable(err)
		}
		w.change(func(s *primary.State, now mono.Time) { s.SeeSyncs(info.Syncs, now) })
	}
	if t.Info {
		info, err := t.readInfo(w.shown())
		if err == nil && info.Replica {
			err = errDemoted
		}
		if err != nil {
			return w.unavailable(err)
		}
		if info.ID == "" && w.router.isSentinel() {
			info.ID = c.Peer()
		}
		if w.observe(c, info, sent) {
			w.pool.Renew(c)
		}
	}
	if t.Members {
		members, err := t.readMembers()
		if err != nil {
			return w.unavailable(err)
		}
		if !w.seeMembers(members) {
			return w.unavailable(errDemoted)
		}
	}
	for ack, err := range t.readWaits() {
		switch ack.Sent, ack.Wrote = sent, wrote; {
		case err == nil:
			w.router.noteWaited()
		case rediserr.Of(err) == rediserr.Unknown && ack.Asked == 0 && !ack.Count: // Kvrocks takes no 0
		case hidden(err):
			return w.refusesWait(err)
		default:
			return w.unavailable(err)
		}
		if w.acknowledged(ack); ack.Count {
			w.recount(max(ack.Asked, ack.Got))
		}
	}
	return verdict{}
}

// hungUp tells a proxy that hangs up on a command of the trailer from a broken connection.
func (w *watch) hungUp(c *pool.Conn, t trailer) verdict {
	if !c.Fresh() {
		w.broke()
	}
	switch {
	case c.Used():
	case t.asksInfo() && !w.seen() && w.hangsUpOn("info", primary.Sections[0]):
		w.hideInfo()
		return verdict{err: errAgain}
	case t.Wait && !w.router.hasWaited() && w.hangsUpOn("wait", 0, 0):
		return w.refusesWait(errors.New("it hangs up"))
	}
	return verdict{}
}

func (w *watch) hangsUpOn(args ...any) bool {
	ctx, rdb := w.ctx, w.node.client()
	for range 3 {
		if rdb.Ping(ctx).Err() != nil || !rediserr.HungUp(rdb.Do(ctx, args...).Err()) {
			return false
		}
	}
	return true
}
