package cluster_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redbaton/redbaton"
)

func TestCloseFailsWaitersAndLaterCalls(t *testing.T) {
	tryAll(t, func(x *trial) {
		rdb := x.redis(nil)
		c, theirs := x.clientOf(rdb), x.take(x.rival())
		l := x.of(c)
		calls := []<-chan acquired{x.join(x.ctx, l, 1), x.ask(x.ctx, l), x.ask(x.ctx, l)}
		must(x, c.Close(x.ctx))
		for _, call := range append(calls, x.ask(x.ctx, l)) {
			x.refused(x.ctx, receive(x, call), redbaton.ErrClosed)
		}
		_, err := l.State(x.ctx)
		wantErr(x, err, redbaton.ErrClosed)
		wantErr(x, l.ForceRelease(x.ctx), redbaton.ErrClosed)
		if waiters := x.state().Waiters; len(waiters) > 0 {
			x.Errorf("still in the queue: %+v", waiters)
		}
		must(x, c.Close(x.ctx))
		must(x, rdb.Ping(x.ctx).Err()) // it was only borrowed
		x.release(theirs)
		x.clean()
	})
}

func TestCloseCancelsWorkAndAwaitsItsRelease(t *testing.T) {
	tryAll(t, func(x *trial) {
		c := x.client(redbaton.WithWatchdog(endless))
		var closed <-chan error
		must(x, x.of(c).Do(x.ctx, func(ctx context.Context) error {
			closed = spawn(func() error { return c.Close(x.ctx) })
			x.ends(ctx, redbaton.ErrClosed)
			wantErr(x, x.rival().TryDo(x.ctx, 300*time.Millisecond, noWork), redbaton.ErrNotAcquired)
			if len(closed) > 0 {
				return errors.New("Close returned while the work ran")
			}
			return nil
		}))
		must(x, receive(x, closed))
		x.clean()
	})
}

func TestCloseDoesNotUnlockWorkThatIgnoresIt(t *testing.T) {
	tryAll(t, func(x *trial) {
		c := x.client(redbaton.WithWatchdog(endless))
		a := x.take(x.of(c))
		ctx, cancel := context.WithTimeout(x.ctx, 100*time.Millisecond)
		defer cancel()
		wantErr(x, c.Close(ctx), context.DeadlineExceeded)
		x.ended(a.ctx, redbaton.ErrClosed)
		x.ended(a.Context(), redbaton.ErrClosed)
		x.busy(x.rival())
		wantErr(x, a.Release(x.ctx), redbaton.ErrClosed)
	})
}

func TestCloseWaitsOneLeaseAndLeavesTheRestToExpire(t *testing.T) {
	tryOnCluster(t, func(x *trial) {
		c := x.client(redbaton.WithWatchdog(trialLease))
		x.take(x.of(c))
		start := time.Now()
		if err := receive(x, spawn(func() error { return c.Close(x.ctx) })); err == nil || time.Since(start) < trialLease {
			x.Errorf("Close returned %v after %v, want an error after %v", err, time.Since(start), trialLease)
		}
		x.drains()
	}, allHolds...)
}

func TestCloseAmidContentionLeavesNothingHeld(t *testing.T) {
	tryOnCluster(t, func(x *trial) {
		c, cycles := x.client(redbaton.WithWatchdog(endless)), make(chan struct{})
		workers := spawn(func() error {
			return inParallel(8, func(i int) error {
				l := []holdKind{x.holdKind, x.opposed()}[i%2].open(c, theName)
				for {
					if err := l.Do(x.ctx, noWork); errors.Is(err, redbaton.ErrClosed) && !errors.Is(err, redbaton.ErrLost) {
						return nil
					} else if err != nil {
						return err
					}
					select {
					case cycles <- struct{}{}:
					default:
					}
				}
			})
		})
		for range 10 {
			receive(x, cycles)
		}
		must(x, c.Close(x.ctx))
		must(x, receive(x, workers))
		x.drains()
	}, allHolds...)
}

func TestCloseKeepsToItsDeadlineThoughItsContextCarriesALostHold(t *testing.T) {
	t.Parallel()
	for name, derive := range map[string]func(context.Context) context.Context{
		"ended with it": func(held context.Context) context.Context { return held },
		"outliving it":  context.WithoutCancel,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onServer(t).client(redbaton.WithWatchdog(endless))
			heldLock(t, c, "other")
			held, _ := heldLock(t, c, "lost")
			must(t, c.Mutex("lost").ForceRelease(t.Context()))
			ctx, cancel := context.WithTimeout(derive(held), 100*time.Millisecond)
			defer cancel()
			wantErr(t, receive(t, spawn(func() error { return c.Close(ctx) })), context.DeadlineExceeded)
		})
	}
}

func TestCloseWaitsForOthersThoughTheCallerOfItsHoldIsGone(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]bool{"lost": true, "held": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onServer(t).client(redbaton.WithWatchdog(endless))
			working, other := heldLock(t, c, "other")
			request, cancel := context.WithCancel(t.Context())
			held, own, err := c.Mutex("own").Lock(request)
			cancel()
			must(t, err)
			ctx := own.Context()
			if lost {
				must(t, c.Mutex("own").ForceRelease(t.Context()))
				ctx = context.WithoutCancel(held)
			}
			closed := spawn(func() error { return c.Close(ctx) })
			receive(t, working.Done())
			linger(t.Context(), 100*time.Millisecond) // as work that takes a moment to stop
			must(t, errors.Join(other.Release(t.Context()), receive(t, closed)))
			if !lost {
				must(t, own.Release(t.Context()))
			}
		})
	}
}

func TestCloseInsideDoReportsOthersThatAreStillHeld(t *testing.T) {
	t.Parallel()
	c := onServer(t).client(redbaton.WithWatchdog(endless))
	_, other := heldLock(t, c, "other")
	must(t, c.Mutex("own").Do(t.Context(), func(held context.Context) error {
		ctx, cancel := context.WithTimeout(held, 100*time.Millisecond)
		defer cancel()
		wantErr(t, c.Close(ctx), context.DeadlineExceeded)
		return other.Release(t.Context())
	}))
}
