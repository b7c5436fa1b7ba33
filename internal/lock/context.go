package lock

import (
	"context"
	"errors"
	"sort"
	"strings"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/lease"
)

// A heldContext is a context that proves ownership of a hold.
type heldContext struct {
	context.Context
	held *Held
	// parent is the caller's context, or nil if the heldContext ends only with the hold.
	parent context.Context
}

type heldKey struct{}

func heldContextOf(ctx context.Context) *heldContext {
	c, _ := ctx.Value(heldKey{}).(*heldContext)
	return c
}

func (c *heldContext) hold() *Held             { return c.held }
func (c *heldContext) caller() context.Context { return c.parent }

func (c *heldContext) Value(key any) any {
	if key == (heldKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Err looks at the clock itself. A process that was paused past its lease may
// well ask before the timer has run.
func (c *heldContext) Err() error {
	if c.Context.Err() == nil && !c.held.lapsed() && c.parent != nil && c.held.hasOuter() {
		select {
		case <-c.parent.Done():
			c.held.inheritEnd(c.parent)
		default:
		}
	}
	return c.Context.Err()
}

// extra is what few holds need.
type extra struct {
	unfollow func() bool
	detached *heldContext
	cancel   context.CancelCauseFunc // of detached
}

// more needs h.mu.
func (h *Held) more() *extra {
	if h.extra == nil {
		h.extra = &extra{}
	}
	return h.extra
}

// bind makes the context that Lock returns, from the caller's with its span.
func (h *Held) bind(parent, traced context.Context) context.CancelCauseFunc {
	if h.outer.Load() == nil {
		ctx, cancel := context.WithCancelCause(traced)
		h.bound = heldContext{ctx, h, parent}
		return cancel
	}
	// The release of the outer hold must not end this one, so it follows by hand.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(traced))
	h.bound = heldContext{ctx, h, parent}
	deadline, ok := parent.Deadline()
	if !ok {
		return cancel
	}
	ctx, stop := context.WithDeadline(ctx, deadline)
	h.bound.Context = ctx
	return func(cause error) {
		cancel(cause)
		stop()
	}
}

// follow ends the bound context when ctx ends, except by a release.
func (h *Held) follow(ctx context.Context) {
	if ctx.Done() == nil {
		return
	}
	stop := context.AfterFunc(ctx, func() {
		if next := h.inheritEnd(ctx); next != nil {
			h.follow(next)
		}
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-ctx.Done(): // a later follow may have stored its own already
	default:
		h.more().unfollow = stop
		if h.cause != nil {
			stop()
		}
	}
}

// inheritEnd passes on the end of ctx. If that was only a release, it returns
// the nearest context behind it that has not ended, if any.
func (h *Held) inheritEnd(ctx context.Context) context.Context {
	for ctx != nil && ctx.Err() != nil {
		cause := context.Cause(ctx)
		c := heldContextOf(ctx)
		if c != nil && errors.Is(cause, hold.ErrReleased) {
			ctx = c.caller()
			continue
		}
		// The bound context has the same deadline, and reports it as such.
		if _, ok := h.bound.Deadline(); !ok || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			h.cancel(cause)
		}
		return nil
	}
	return ctx
}

// Context implements [hold.Keeper].
func (h *Held) Context() context.Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	x := h.more()
	if x.detached == nil {
		x.detached = &heldContext{held: h}
		x.detached.Context, x.cancel = context.WithCancelCause(context.WithoutCancel(h.bound.Context))
		if h.cause != nil {
			x.cancel(h.cause)
		}
	}
	return x.detached
}

// Guard returns ctx, which derives from [Held.Context], with an Err that looks at
// the clock as that of a held context does.
func (h *Held) Guard(ctx context.Context) context.Context { return &heldContext{Context: ctx, held: h} }

// find returns the newest unreleased member for name that match accepts, among h
// and the holds that it was taken through. h may be nil.
func (h *Held) find(name string, match func(*member) bool) *member {
	for h != nil {
		if !h.released.Load() {
			i, ok := sort.Find(len(h.members), func(i int) int { return strings.Compare(name, h.members[i].Object().Name) })
			if ok && match(&h.members[i]) {
				return &h.members[i]
			}
		}
		// Hand-over-hand locking leaves a trail of released holds. Cut it short.
		outer := h.outer.Load()
		for outer != nil && outer.released.Load() && outer.outer.Load() != nil {
			outer = outer.outer.Load()
			h.outer.Store(outer)
		}
		h = outer
	}
	return nil
}

// findOuter is find without h itself.
func (h *Held) findOuter(name string, match func(*member) bool) *member {
	return h.outer.Load().find(name, match)
}

// heldBy returns the newest hold that ctx carries, or nil.
func heldBy(ctx context.Context) *Held {
	if c := heldContextOf(ctx); c != nil {
		return c.hold()
	}
	return nil
}

// Until is [Held.Until] for the newest hold that ctx carries, or the zero time.
func Until(ctx context.Context) time.Time {
	if h := heldBy(ctx); h != nil {
		return h.Until()
	}
	return time.Time{}
}

// Holds reports whether ctx carries a live hold on name.
func Holds(ctx context.Context, name string) bool {
	return heldBy(ctx).find(name, func(m *member) bool { return m.hold().Held() }) != nil
}

// leasesOf counts e's client's live leases among h, which ctx carries, and the holds
// that it was taken through. It also returns the context from which the first was
// taken, which Close does not end. h may be nil.
func (h *Held) leasesOf(ctx context.Context, e *Engine) (leases int, behind context.Context) {
	seen, behind := map[*lease.Lease]bool{}, ctx
	for ; h != nil; h = h.outer.Load() {
		if h.e.sameClient(e) && !h.released.Load() {
			behind = h.bound.caller()
			for i := range h.members {
				if l := h.members[i].Lease; l.Until() != 0 {
					seen[l] = true
				}
			}
		}
	}
	return len(seen), behind
}
