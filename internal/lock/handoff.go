package lock

import (
	"cmp"
	"context"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/lease"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/internal/wait"
	"github.com/redbaton/redbaton/lua"
)

// Detach implements [hold.Tracker]. It gives the hold to an owner that only the
// ticket names, and that nobody renews.
func (h *Held) Detach(ctx context.Context, d time.Duration) (string, error) {
	if err := CheckLease("lease", d); err != nil {
		return "", err
	}
	e, first := h.e, &h.members[0]
	err := h.usable(context.Background())
	if err == nil {
		err = e.enter()
	}
	if err != nil {
		_ = h.Release(ctx) // so that no name stays held for a task that was not handed on
		return "", err
	}
	defer e.leave()
	if ctx.Err() != nil {
		return "", Interrupted(ctx, nil)
	}
	t := ticket{kind: first.Object().Kind, owner: detachedMark + e.NewOwner(), claim: first.Claim(), lease: d}
	if first.Object().Traits().Foreign {
		t.shared = e.Prefix
	}
	// Other readers in the process may be using the lease, so a reader is copied.
	copies := first.isShared()
	calls := make([]*transport.Call, len(h.members))
	for i := range h.members {
		m, o := &h.members[i], h.members[i].Object()
		cmd := o.Transfer(o, lua.Move{From: m.Owner(), To: t.owner, Claim: t.claim, Lease: d, Copy: copies})
		switch {
		case !m.alone():
			return "", Invalid("the hold on %.100q is nested in another or has one nested in it; release that first", o.Name)
		case o.Kind == hold.Leader:
			return "", Invalid("a hold of this kind cannot be detached")
		}
		t.names = append(t.names, o.Name)
		calls[i] = transport.NewCall(cmd, min(m.Until(), mono.Now().Add(MaxTrouble)), wait.Patience)
	}

	// The new lease may be shorter than the trust, so the hold ends first.
	if !copies {
		if err := h.yield(); err != nil {
			return "", err
		}
	}
	err = transferred(e.runAll(ctx, calls...), calls, lease.ErrGone)
	if copies {
		err = cmp.Or(err, h.Finish(ctx))
	} else {
		h.record(err)
	}
	if err == nil {
		return t.String(), nil
	}
	keeper := e.shared().keeper
	within(brief, keeper.Go(func() {
		var done []<-chan struct{}
		for i, c := range calls {
			<-c.Done()
			m := &h.members[i]
			if done = append(done, keeper.Discard(m.Object(), t.owner, min(d, MaxTrouble), c.Unsure)); !copies {
				m.Abandon(e.Watchdog)
			}
		}
		within(brief, done...)
	}))
	return "", err
}

// yield ends the hold and its leases here, and leaves their owners in Redis.
func (h *Held) yield() (err error) {
	if !h.letGo() {
		return hold.ErrNotHeld
	}
	yielded := make([]bool, len(h.members))
	for i := range h.members {
		var left lease.Departure
		if left, yielded[i] = h.members[i].yield(); left.Err != nil {
			err = left.Err
		} else if !left.Last && err == nil {
			err = Invalid("the hold was re-entered while it was being detached, and has been released")
		}
	}
	for i := range h.members {
		if err != nil && yielded[i] {
			h.members[i].Abandon(h.e.Watchdog)
		}
	}
	if err != nil {
		h.record(err)
	}
	return err
}

// yield takes m off its lease, and reports whether the lease has ended here.
func (m *member) yield() (left lease.Departure, ended bool) {
	m.family.holds.Add(-1)
	m.family.turn.End()
	left = m.Leave(m)
	return left, m.Yield() || left.Last
}

// transferred returns err, or gone if some call found no holder.
func transferred(err error, calls []*transport.Call, gone error) error {
	for i := 0; err == nil && i < len(calls); i++ {
		if held, _ := calls[i].Reply.Held(); !held {
			err = gone
		}
	}
	return err
}
