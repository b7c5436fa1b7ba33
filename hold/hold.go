// Package hold defines what every kind of lock has in common: the handle of an
// acquisition, the state of a name, and the errors.
package hold

import (
	"context"
	"fmt"
	"time"
)

// A Hold is one acquisition of a lock or of permits. It is safe for concurrent
// use. The nil Hold of a failed acquisition acts as one already released.
type Hold struct{ keeper Keeper }

// A Keeper does the work of a [Hold]. Programs need one only to fake a hold.
type Keeper interface {
	Release(ctx context.Context) error
	Extend(ctx context.Context, lease time.Duration) error
	Context() context.Context
	Until() time.Time
}

// A Tracker is a [Keeper] that also does the work of the methods of that name.
// A fake hold may do without.
type Tracker interface {
	Keeper
	Held() bool
	ID() string
	Detach(ctx context.Context, lease time.Duration) (ticket string, err error)
}

// New returns a Hold that calls k.
func New(k Keeper) *Hold { return &Hold{k} }

// Release ends the held context with cause [ErrReleased] and gives the hold up.
// It works with a cancelled context.
//
// It reports [ErrLost] if the hold had ended before, and [ErrNotHeld] on a
// second call. Whatever it returns, the hold is over and is no longer renewed.
// If Redis does not answer within two seconds, Release reports
// [ErrUnavailable] and goes on trying in the background.
func (h *Hold) Release(ctx context.Context) error {
	if h == nil {
		return ErrNotHeld
	}
	return h.keeper.Release(ctx)
}

// Extend makes the hold last at least lease from now. It never shortens a hold
// and never revives a lost one. After an error the old lease still stands.
func (h *Hold) Extend(ctx context.Context, lease time.Duration) error {
	if h == nil {
		return ErrNotHeld
	}
	return h.keeper.Extend(ctx, lease)
}

// Context returns a context that carries the hold and the caller's values, and
// ends only with the hold. Use it for work that outlives the caller.
func (h *Hold) Context() context.Context {
	if h == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(ErrNotHeld)
		return ctx
	}
	return h.keeper.Context()
}

// Until returns the time at which the hold is lost unless it is renewed first,
// or the zero time if it has ended. In the first second of a hold that had to
// wait, it may itself wait for the first renewal.
func (h *Hold) Until() time.Time {
	if h == nil {
		return time.Time{}
	}
	return h.keeper.Until()
}

func (h *Hold) tracker() Tracker {
	if h == nil {
		return nil
	}
	t, _ := h.keeper.(Tracker)
	return t
}

// Held reports whether the hold has been neither lost nor released. The end of
// the caller's context changes nothing. It does no I/O.
func (h *Hold) Held() bool {
	if t := h.tracker(); t != nil {
		return t.Held()
	}
	return !h.Until().IsZero()
}

// ID returns the id under which Redis knows the hold, as in [Holder.ID]. Nested
// holds have the same, and so do those of one turn. A multi-lock has one for
// each name, and returns that of the first in sorted order.
func (h *Hold) ID() string {
	if t := h.tracker(); t != nil {
		return t.ID()
	}
	return ""
}

// Detach ends the hold in this process with cause [ErrReleased], and leaves its
// name held for lease. Any client with the same prefix may take it over with
// Resume, given the ticket, which is short printable text.
//
// A hold that has nested holds, or is nested in one, is [ErrInvalid]. After that
// error, or if ctx had ended beforehand, the hold goes on. After any other it
// has been released.
func (h *Hold) Detach(ctx context.Context, lease time.Duration) (ticket string, err error) {
	if t := h.tracker(); t != nil {
		return t.Detach(ctx, lease)
	}
	if h == nil {
		return "", ErrNotHeld
	}
	return "", fmt.Errorf("%w: the hold is a fake that cannot be detached", ErrInvalid)
}
