package lock

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/lease"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/telemetry"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/internal/wait"
)

// A Held is one acquisition. It is the [hold.Keeper] behind a [hold.Hold].
type Held struct {
	handle   hold.Hold
	e        *Engine
	bound    heldContext
	members  []member // in order of name
	only     [1]member
	outer    atomic.Pointer[Held] // the hold that the caller's context carried
	begun    atomic.Bool          // the members no longer change
	released atomic.Bool

	mu     sync.Mutex
	cause  error // why the contexts ended
	cancel context.CancelCauseFunc
	extra  *extra
	period telemetry.Period
}

func (e *Engine) newHeld(ctx context.Context, r *Request) (*Held, []member) {
	h := &Held{e: e}
	return h, h.prepare(ctx, r)
}

// prepare returns the members, which are yet to get their leases.
func (h *Held) prepare(ctx context.Context, r *Request) []member {
	h.handle = *hold.New(h)
	if h.members = h.only[:]; len(r.Names) > 1 {
		h.members = make([]member, len(r.Names))
	}
	var renew time.Duration
	switch {
	case r.Lease == 0:
		renew = h.e.Watchdog
	case r.Names != nil:
		renew = r.Lease // only until the last member is in
	}
	for i := range h.members {
		h.members[i].prepare(h, renew, r.Shared)
	}
	if outer := heldBy(ctx); outer != nil {
		h.outer.Store(outer)
	}
	return h.members
}

// begin makes the members into a hold.
func (h *Held) begin(ctx context.Context, subject *telemetry.Subject) {
	now := mono.Now()
	traced, period := h.e.Telemetry.Hold(ctx, subject, now)
	cancel := h.bind(ctx, traced)
	h.mu.Lock()
	h.cancel, h.period = cancel, period
	cause := h.cause
	h.mu.Unlock()
	h.begun.Store(true)
	if h.hasOuter() {
		h.follow(ctx)
	}
	if cause != nil {
		h.end(cause)
	}
	for i := range h.members {
		m := &h.members[i]
		if h.e.MaxHold > 0 && subject.Kind != hold.Leader && !m.isNested() {
			m.Limit(now.Add(h.e.MaxHold))
		}
		if now >= m.Until() {
			_ = m.Err() // it tells the users again
		}
	}
}

func (h *Held) engine() *Engine  { return h.e }
func (h *Held) hasBegun() bool   { return h.begun.Load() }
func (h *Held) hasOuter() bool   { return h.outer.Load() != nil }
func (h *Held) isReleased() bool { return h.released.Load() }

// lose ends the hold after the loss of a member. The others stay held until
// Release, since work may still be running, but are not renewed.
func (h *Held) lose(cause error) {
	h.end(cause)
	if period := h.takePeriod(); !period.IsZero() {
		for i := range h.members {
			h.members[i].watch(0)
		}
		h.e.shared().reporter.later(func() { h.e.Telemetry.EndHold(h.bound.Context, &period, cause) })
	}
}

func (h *Held) renewalFailed(err error) {
	period := h.observed()
	h.e.shared().reporter.unlessBehind(func() { h.e.Telemetry.RenewalFailed(period, err) })
}

// lapsed reports whether any lease is over, and if so sees to it that the hold is.
func (h *Held) lapsed() bool {
	now := mono.Now()
	for i := range h.members {
		if m := &h.members[i]; now >= m.Until() && m.Err() != nil {
			return true
		}
	}
	return false
}

// end ends the hold's contexts, if nothing has yet.
func (h *Held) end(cause error) {
	h.mu.Lock()
	if h.cause == nil {
		h.cause = cause
	}
	cause, cancel := h.cause, h.cancel
	var x extra
	if h.extra != nil {
		x = *h.extra
	}
	h.mu.Unlock()
	if cancel != nil {
		cancel(cause)
	}
	if x.unfollow != nil {
		x.unfollow()
	}
	if x.cancel != nil {
		x.cancel(cause)
	}
}

// takePeriod returns the hold's telemetry to the first who would end it.
func (h *Held) takePeriod() telemetry.Period {
	h.mu.Lock()
	defer h.mu.Unlock()
	period := h.period
	h.period = telemetry.Period{}
	return period
}

func (h *Held) observed() *telemetry.Period {
	h.mu.Lock()
	defer h.mu.Unlock()
	return new(h.period)
}

// Handle returns what the user sees of the hold.
func (h *Held) Handle() *hold.Hold { return &h.handle }

// Bound returns the context that ends with the hold or with the caller's.
func (h *Held) Bound() context.Context { return &h.bound }

// ID implements [hold.Tracker]. Redis knows the hold by it, or its first name.
func (h *Held) ID() string { return h.members[0].Owner() }

// Held implements [hold.Tracker].
func (h *Held) Held() bool { return !h.released.Load() && !h.lapsed() }

// Watch puts a hold with a fixed lease under the watchdog.
func (h *Held) Watch() {
	for i := range h.members {
		h.members[i].watch(h.e.Watchdog)
	}
}

// Until implements [hold.Keeper].
func (h *Held) Until() time.Time {
	until := mono.Never
	for i := range h.members {
		m := &h.members[i]
		// For a moment after a hand-over the trust is short, which would mislead work that plans by it.
		if whole := m.Provisional(); whole > 0 && !h.released.Load() {
			c := m.Update(whole, 0, wait.Patience)
			h.e.send(c)
			within(m.Born().Add(lease.CompletedWithin).Left(), c.Done())
		}
		until = min(until, m.Until())
	}
	if now := time.Now(); until.Left() > 0 && !h.released.Load() {
		return now.Add(until.Left())
	}
	return time.Time{}
}

// Extend implements [hold.Keeper].
func (h *Held) Extend(ctx context.Context, d time.Duration) error {
	if err := CheckLease("lease", d); err != nil {
		return err
	}
	if err := h.usable(ctx); err != nil {
		return err
	}
	calls := make([]*transport.Call, len(h.members))
	for i := range calls {
		calls[i] = h.members[i].Update(d, mono.Now().Add(MaxTrouble), wait.Patience)
	}
	return h.outcome(h.e.runAll(ctx, calls...))
}

// outcome returns why the hold is over, if it is, or else the error of a call on it.
func (h *Held) outcome(err error) error {
	if over := h.usable(context.Background()); over != nil {
		return over
	}
	return err
}

// usable returns why a call on the hold cannot start, if it cannot.
func (h *Held) usable(ctx context.Context) error {
	if h.released.Load() {
		return hold.ErrNotHeld
	}
	h.lapsed()
	h.mu.Lock()
	cause := h.cause
	h.mu.Unlock()
	switch {
	case errors.Is(cause, hold.ErrReleased):
		return hold.ErrNotHeld
	case cause == nil && ctx.Err() != nil:
		return Interrupted(ctx, nil)
	}
	return cause
}
