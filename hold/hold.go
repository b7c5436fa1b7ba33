// Package hold defines what every kind of lock has in common: the handle of an
// acquisition, the state of a name, and the errors.
package hold

import (
	"context"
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
// or the zero time if it has ended.
func (h *Hold) Until() time.Time {
	if h == nil {
		return time.Time{}
	}
	return h.keeper.Until()
}
