package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/backoff"
	"github.com/redbaton/redbaton/internal/mono"
)

const (
	// At Close, this is the time for undoing what failed calls may have left,
	cleanUpGrace = time.Second
	// and this for seeing that the last releases reached the primary.
	settleGrace = 3 * time.Second
)

// Close fails waiters, ends held contexts and waits for their releases. Renewal
// goes on meanwhile, since work that ignores its context is still running.
//
// It cannot wait for the holds that ctx carries. If there are any, it waits for
// the others, and leaves the rest of its work to the background.
func (e *Engine) Close(ctx context.Context) error {
	own, behind := heldBy(ctx).leasesOf(ctx, e)
	// The end of a hold, which is past or about to come, must not cut the wait short.
	if limit, limited := ctx.Deadline(); ctx.Err() != nil || own > 0 {
		if behind.Err() != nil && ctx.Err() == nil {
			behind = context.WithoutCancel(behind)
		}
		if ctx = behind; limited {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(behind, limit)
			defer cancel()
		}
	}
	if e.shut.Swap(true) {
		if own > 0 {
			return nil
		}
		select {
		case <-e.closed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	e.room.Close()
	for _, l := range e.keeper.All() {
		for _, user := range l.Users() {
			memberOf(user).hold().end(hold.ErrClosed)
		}
	}
	if own == 0 {
		return e.finish(ctx)
	}
	until(ctx, e.Watchdog, func() bool { return e.calls.Load() == 0 && e.keeper.Open() <= own })
	others := e.keeper.Open() - own
	go func() {
		if err := e.finish(context.Background()); err != nil {
			e.Log.Warn("redbaton: closing did not end well", "error", err)
		}
	}()
	return unreleased(ctx, others)
}

// unreleased returns the error of a Close that has waited in vain for some holds.
func unreleased(ctx context.Context, holds int) error {
	if holds <= 0 {
		return nil
	}
	return fmt.Errorf("redbaton: %d holds were not released and are left to expire: %w", holds, cmp.Or(ctx.Err(), context.DeadlineExceeded))
}

func (e *Engine) finish(ctx context.Context) error {
	defer close(e.closed)
	until(ctx, e.Watchdog, func() bool { return e.calls.Load() == 0 && e.keeper.Open() == 0 })
	until(ctx, settleGrace, func() bool { return e.keeper.Settle() == 0 })
	until(ctx, cleanUpGrace, func() bool { return e.keeper.Posted() == 0 })

	errs, left := []error{e.unobserve()}, e.keeper.All()
	for _, l := range left {
		_ = l.Lose(hold.ErrClosed) // it returns the cause
	}
	errs = append(errs, unreleased(ctx, len(left)))

	e.keeper.Close()
	waitForInboxes, waitForTransport := e.inboxes.Close(), e.transport.Close()
	if e.Disconnect != nil {
		errs = append(errs, e.Disconnect())
	}
	// A dial that ignores its context ends by its own timeout.
	within(brief, e.keeper.Go(func() {
		waitForInboxes()
		waitForTransport()
		e.reporter.flush()
	}))
	return errors.Join(errs...)
}

// until polls for something that only Close waits for, which spares every other call a signal.
func until(ctx context.Context, limit time.Duration, done func() bool) {
	for end, polls := mono.Now().Add(limit), 0; !done() && ctx.Err() == nil && mono.Now() < end; polls++ {
		within(backoff.Delay(polls, 100*time.Microsecond, 10*time.Millisecond), ctx.Done())
	}
}
