package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/lease"
	"github.com/redbaton/redbaton/internal/local"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/internal/wait"
	"github.com/redbaton/redbaton/lua"
)

// Release implements [hold.Keeper].
func (h *Held) Release(ctx context.Context) error {
	if !h.letGo() {
		return hold.ErrNotHeld
	}
	err := h.drop(ctx)
	h.record(err)
	return err
}

// letGo ends the hold here, and reports whether this was the first call to.
func (h *Held) letGo() bool {
	if h.released.Load() {
		return false
	}
	h.lapsed()
	if h.released.Swap(true) {
		return false
	}
	h.end(hold.ErrReleased)
	return true
}

func (h *Held) record(err error) {
	if period := h.takePeriod(); !period.IsZero() {
		h.e.Telemetry.EndHold(h.bound.Context, &period, err)
	}
}

// Finish releases after work has run, and returns an error only if the hold did
// not last. Any other would tell the caller that the work had not been done.
func (h *Held) Finish(ctx context.Context) error {
	switch err := h.Release(ctx); {
	case err == nil, errors.Is(err, hold.ErrLost):
		return err
	case errors.Is(err, hold.ErrClosed):
		return fmt.Errorf("%w: %w", hold.ErrLost, err)
	default:
		h.e.Log.Warn("redbaton: a release is delayed", "name", h.members[0].Object().Name, "error", err)
		return nil
	}
}

// Conclude records the outcome of work, and only then releases, in the background.
// It returns an error if the record is not acknowledged or the hold did not last.
// If ctx ends first, the record goes on in the background too. For a name that may
// be tried again at once, set awaitRelease.
func (h *Held) Conclude(ctx context.Context, record lua.Command, awaitRelease bool) error {
	e, l := h.e, h.members[0].Lease
	c := transport.NewCall(record, mono.Now().Add(min(e.Watchdog, MaxTrouble)), wait.Patience)
	check := l.Update(0, 0, wait.Patience) // since nobody will hear what the release finds
	e.sendAll([]*transport.Call{c, check})
	b := newBound(ctx)
	if !b.await(c.Done()) {
		go func() {
			<-c.Done()
			_ = h.Finish(ctx) // nobody is left to tell, and a loss is logged
		}()
		return b.unanswered()
	}
	if b.await(check.Done()); awaitRelease || c.Err != nil || l.Err() != nil || !h.letGo() {
		return errors.Join(c.Err, h.Finish(ctx))
	}
	d := h.members[0].depart(false, nil)
	h.record(d.err)
	return nil
}

// giveBack gives up the members from first on, of a hold that has not begun,
// and waits for Redis for at most d, or a moment past the end of ctx.
func (h *Held) giveBack(ctx context.Context, first int, d time.Duration) {
	departures := h.departAll(first, (*member).giveBack)
	b := boundWithin(ctx, d)
	for _, d := range departures {
		if d.removed != nil {
			b.await(d.removed) // what fails is tried in the background
		}
	}
	for _, d := range departures {
		d.turn.End()
	}
}

// departAll has the members from first on depart, in one pipeline for each primary.
func (h *Held) departAll(first int, depart func(*member) departure) (departures []departure) {
	h.e.shared().transport.Together(func() {
		for i := first; i < len(h.members); i++ {
			if m := &h.members[i]; m.hasLease() {
				departures = append(departures, depart(m))
			}
		}
	})
	return departures
}

// drop takes the members off their leases, and waits for what Redis must be told.
// It returns a loss if there was one, or else any error.
func (h *Held) drop(ctx context.Context) error {
	b := newBound(ctx)
	if len(h.members) > 1 {
		return h.dropAll(&b)
	}
	d := h.members[0].depart(b.inline())
	return h.await(&d, &b)
}

func (h *Held) dropAll(b *bound) (worst error) {
	for _, d := range h.departAll(0, func(m *member) departure { return m.depart(false, nil) }) {
		if err := h.await(&d, b); worst == nil || errors.Is(err, hold.ErrLost) {
			worst = err
		}
	}
	return worst
}

// A departure is what is still under way for a member that has left its lease.
type departure struct {
	lease *lease.Lease
	turn  *local.Turn[*lease.Lease] // that is to end
	// call is the release, or if users are left, the update that tells Redis.
	call *transport.Call
	// removed delivers when the owner is gone from Redis, if it is to go.
	removed <-chan struct{}
	err     error
}

// depart takes m off its lease. If it was the last, the lease is passed on or released.
func (m *member) depart(inline bool, interrupt <-chan struct{}) departure {
	e, l, turn := m.held.engine(), m.Lease, m.family.turn
	m.family.holds.Add(-1)
	left := l.Leave(m)
	d := departure{lease: l, turn: turn, err: left.Err}
	if left.Uncovered != nil && m.nested {
		memberOf(left.Uncovered).openGate()
	}
	switch {
	case !left.Last:
		if d.turn = nil; d.err == nil && (left.Downgraded || m.nested && l.Object().Traits().Foreign) {
			d.call = l.Update(0, mono.Now().Add(lease.ReleaseWait), wait.Patience)
			e.send(d.call)
		}
	case d.err == nil && turn.Pass():
		d.turn = nil
	default:
		if d.call = l.Release(inline, interrupt); d.call != nil {
			d.removed = d.call.Done()
		} else if d.err = l.Err(); d.err == nil || errors.Is(d.err, hold.ErrReleased) {
			d.turn, d.err = nil, nil // another reader has come since
		} else {
			d.removed = l.Abandon(e.Watchdog)
		}
	}
	return d
}

// giveBack is depart for a member that may be given another lease.
func (m *member) giveBack() departure {
	d := m.depart(false, nil)
	m.Lease = nil
	return d
}

// await returns the result of a departure, and then lets the next goroutine lead.
func (h *Held) await(d *departure, b *bound) error {
	switch {
	case d.call == nil:
	case !b.await(d.call.Done()):
		d.err = b.unanswered()
	case d.removed != nil:
		d.err = d.call.Err
		h.e.rest(d.lease, d.call.Reply)
		d.call.Free()
	default:
		if d.err = d.lease.Err(); d.err == nil || errors.Is(d.err, hold.ErrReleased) {
			d.err = d.call.Err
		}
	}
	d.turn.End()
	return d.err
}

// rest keeps the process from a name that it has released, if the protocol asks for that.
func (e *Engine) rest(l *lease.Lease, reply lua.Reply) {
	o := l.Object()
	if d := o.Rest(reply, l.Born()); d > 0 {
		key, mode := e.queueOf(o, l.Claim())
		e.queues.Rest(key, mode, d)
	}
}
