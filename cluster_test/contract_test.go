package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/hold"
)

func TestBadArgumentsAreRefusedBeforeAnyIO(t *testing.T) {
	tryAll(t, func(x *trial) {
		c, proxy := x.proxied()
		for _, bad := range []struct {
			name        string
			wait, lease time.Duration
			cause       string
		}{
			{"", 0, 0, "name"},
			{strings.Repeat("n", 4097), 0, 0, "name"},
			{strings.Repeat("n", 10_000), time.Second, 0, "name"},
			{theName, -1, 0, "wait"},
			{theName, math.MinInt64, 0, "wait"},
			{theName, 0, -time.Second, "lease"},
			{theName, 0, 30, "lease"}, // seconds were meant
			{theName, 0, 49 * time.Millisecond, "lease"},
			{theName, 0, math.MaxInt64, "lease"},
		} {
			a := asAcquired(x.open(c, bad.name).TryLock(x.ctx, bad.wait, bad.lease))
			x.refused(x.ctx, a, redbaton.ErrInvalid)
			if !strings.Contains(a.err.Error(), bad.cause) {
				x.Errorf("%q does not name the %s", a.err, bad.cause)
			}
		}
		wantErr(x, x.of(c).Do(x.ctx, nil), redbaton.ErrInvalid)
		wantErr(x, x.of(c).TryDo(x.ctx, -1, noWork), redbaton.ErrInvalid)
		wantErr(x, x.of(c).ForceRelease(x.ctx, ""), redbaton.ErrInvalid)
		wantErr(x, x.open(c, "").ForceRelease(x.ctx), redbaton.ErrInvalid)
		_, err := x.open(c, "").State(x.ctx)
		wantErr(x, err, redbaton.ErrInvalid)
		cancelled := x.cancelled()
		x.refused(cancelled, asAcquired(x.of(c).Lock(cancelled)), context.Canceled)
		if n := proxy.Stats().Accepted; n != 0 {
			x.Errorf("%d connections were made", n)
		}
	})
}

func TestHoldsExcludeTheirRivals(t *testing.T) {
	tryAll(t, func(x *trial) {
		const workers, rounds = 6, 5
		c := x.client()
		objects := []holdable{x.of(c), x.opposed().open(c, theName), x.rival()}
		var inside, done atomic.Int32
		must(x, inParallel(workers, func(i int) error {
			weight := int32(workers)
			if x.shared() && i%len(objects) == 0 {
				weight = 1
			}
			for range rounds {
				err := objects[i%len(objects)].Do(x.ctx, func(ctx context.Context) error {
					defer inside.Add(-weight)
					if inside.Add(weight) > workers {
						return errors.New("two hold at once")
					}
					done.Add(1)
					return x.raw.Exists(ctx, x.key()).Err() // stay for a round trip
				})
				if err != nil {
					return err
				}
			}
			return nil
		}))
		if done.Load() != workers*rounds {
			x.Errorf("%d functions ran, want %d", done.Load(), workers*rounds)
		}
		x.clean()
	})
}

func TestWaitZeroTriesOnce(t *testing.T) {
	tryAll(t, func(x *trial) {
		l, proxy := x.faulty(endless)
		tries := tapRequests(proxy, x.sends(anAcquire))
		theirs := x.take(x.rival())
		x.busy(l)
		if n := tries.count(); n != 1 {
			x.Errorf("%d requests, want 1", n)
		}
		wantErr(x, l.TryDo(x.ctx, 0, func(context.Context) error { return errors.New("ran") }), redbaton.ErrNotAcquired)
		if calls := proxy.Stats().Requests; calls["subscribe"]+calls["ssubscribe"] > 0 || len(x.hash(x.key())) != 1 {
			x.Errorf("a try subscribed or queued: %v, %v", calls, x.hash(x.key()))
		}
		x.release(theirs)
		x.free(l)
		x.clean()
	})
}

func TestWaitEndsInErrNotAcquired(t *testing.T) {
	tryAll(t, func(x *trial) {
		const wait = 300 * time.Millisecond
		theirs, start := x.take(x.rival()), time.Now()
		x.refused(x.ctx, asAcquired(x.mine(endless).TryLock(x.ctx, wait, 0)), redbaton.ErrNotAcquired)
		if took := time.Since(start); took < wait {
			x.Errorf("gave up after %v of %v", took, wait)
		}
		if waiters := x.state().Waiters; len(waiters) > 0 {
			x.Errorf("still in the queue: %+v", waiters)
		}
		x.release(theirs)
		x.clean()
	})
}

func TestWaitDoesNotBoundTheWork(t *testing.T) {
	tryAll(t, func(x *trial) {
		const wait = 50 * time.Millisecond
		must(x, x.mine(endless).TryDo(x.ctx, wait, func(ctx context.Context) error {
			time.Sleep(4 * wait)
			x.busy(x.rival())
			return ctx.Err()
		}))
	})
}

func TestFixedLeaseStartsAtTheGrant(t *testing.T) {
	tryAll(t, func(x *trial) {
		l, theirs := x.mine(endless), x.take(x.rival())
		call := spawn(func() acquired { return asAcquired(l.TryLock(x.ctx, math.MaxInt64, trialLease)) })
		x.queued(1)
		time.Sleep(trialLease + trialLease/4)
		x.waiting(call)
		freed := time.Now()
		x.release(theirs)
		x.ends(x.granted(call).ctx, redbaton.ErrLost)
		if lasted := time.Since(freed); lasted < trialLease*8/10 {
			x.Errorf("a lease of %v lasted %v", trialLease, lasted)
		}
		x.drains()
	})
}

func TestExpiryEndsTheContextBeforeTheNextGrant(t *testing.T) {
	tryAll(t, func(x *trial) {
		// The watchdog would renew in time, if it wrongly took this hold on.
		a := x.takeVia(x.ctx, x.mine(trialLease), trialLease)
		next := x.take(x.rival())
		x.ended(a.ctx, redbaton.ErrLost)
		x.ended(a.Context(), redbaton.ErrLost)
		if !a.Until().IsZero() {
			x.Errorf("a lost hold lasts until %v", a.Until())
		}
		id := x.holder().ID
		wantErr(x, a.Extend(x.ctx, endless), redbaton.ErrLost)
		wantErr(x, a.Release(x.ctx), redbaton.ErrLost)
		if got := x.holder().ID; got != id {
			x.Errorf("the holder is %s, want %s", got, id)
		}
		x.release(next)
		x.drains()
	})
}

func TestWatchdogOutlastsItsLease(t *testing.T) {
	tryAll(t, func(x *trial) {
		a := x.take(x.mine(trialLease))
		// First alone in the hash, then with a queue.
		time.Sleep(trialLease + trialLease/4)
		next := x.join(x.ctx, x.rival(), 1)
		time.Sleep(trialLease + trialLease/4)
		x.live(a)
		x.waiting(next)
		if left := x.holder().TimeLeft; left > trialLease+time.Millisecond {
			x.Errorf("%v are left of a lease of %v", left, trialLease)
		}
		x.release(a)
		x.release(x.granted(next))
		x.clean()
	})
}

// Holds with nothing due within a second get their timers later, in groups.
func TestEveryHoldOfAStreamIsRenewedOrExpires(t *testing.T) {
	tryOnCluster(t, func(x *trial) {
		c := x.client(redbaton.WithWatchdog(2 * trialLease))
		var watched, fixed []acquired
		for i, start := 0, time.Now(); time.Since(start) < trialLease/4; i++ {
			short := x.take(c.Mutex("short"))
			watched = append(watched, x.take(c.Mutex(fmt.Sprint("watched", i))))
			x.release(short)
			fixed = append(fixed, x.takeVia(x.ctx, c.Mutex(fmt.Sprint("fixed", i)), 5*trialLease/2))
		}
		for _, a := range fixed {
			x.ends(a.ctx, redbaton.ErrLost)
		}
		x.live(watched...)
		x.release(watched...)
		x.drains()
	}, mutexHolds)
}

func TestExtendLengthensAndNeverShortens(t *testing.T) {
	tryAll(t, func(x *trial) {
		l := x.mine(trialLease)
		for _, lease := range []time.Duration{trialLease, 0} {
			a := x.takeVia(x.ctx, l, lease)
			must(x, a.Extend(x.ctx, endless))
			must(x, a.Extend(x.ctx, 50*time.Millisecond))
			for _, bad := range []time.Duration{0, -1, time.Millisecond, math.MaxInt64} {
				wantErr(x, a.Extend(x.ctx, bad), redbaton.ErrInvalid)
			}
			wantErr(x, a.Extend(x.cancelled(), endless), context.Canceled)
			time.Sleep(trialLease)
			x.live(a)
			if here, there := time.Until(a.Until()), x.holder().TimeLeft; min(here, there) < endless-time.Minute {
				x.Errorf("%v are left here and %v in Redis, want about %v", here, there, endless)
			}
			x.release(a)
			wantErr(x, a.Extend(x.ctx, endless), redbaton.ErrNotHeld)
			x.clean()
		}
	})
}

func TestMaxHoldStopsRenewal(t *testing.T) {
	tryAll(t, func(x *trial) {
		const maxHold = trialLease + trialLease/2
		start := time.Now()
		a := x.take(x.of(x.client(redbaton.WithWatchdog(trialLease), redbaton.WithMaxHold(maxHold))))
		x.ends(a.ctx, redbaton.ErrLost)
		if lasted := time.Since(start); lasted < maxHold {
			x.Errorf("lost after %v, before the maximum of %v", lasted, maxHold)
		}
		x.drains()
		wantErr(x, a.Release(x.ctx), redbaton.ErrLost)
	})
}

func TestRenewalFindsALossAndRecreatesNothing(t *testing.T) {
	tryAll(t, func(x *trial) {
		a := x.take(x.mine(trialLease))
		must(x, x.raw.Del(x.ctx, x.key()).Err())
		x.ends(a.ctx, redbaton.ErrLost)
		if cause := context.Cause(a.ctx).Error(); !strings.Contains(cause, "no longer has it") {
			x.Errorf("the cause is %q, but a renewal should have found out", cause)
		}
		if fields := x.hash(x.key()); len(fields) > 0 {
			x.Errorf("the key is back: %v", fields)
		}
		wantErr(x, a.Release(x.ctx), redbaton.ErrLost)
		x.drains()
	})
}

func TestDoJoinsALossWithTheFunctionsError(t *testing.T) {
	tryAll(t, func(x *trial) {
		l, failure := x.mine(endless), errors.New("the work failed")
		if err := l.Do(x.ctx, func(context.Context) error { return failure }); !errors.Is(err, failure) || errors.Is(err, redbaton.ErrLost) {
			x.Errorf("got %v, want only %v", err, failure)
		}
		for _, result := range []error{nil, failure} {
			err := l.Do(x.ctx, func(context.Context) error {
				must(x, x.raw.Del(x.ctx, x.key()).Err())
				return result
			})
			wantErr(x, err, redbaton.ErrLost)
			if errors.Is(err, failure) != (result != nil) {
				x.Errorf("got %v from a function that returned %v", err, result)
			}
		}
		x.clean()
	})
}

func TestLostHoldIsNotTakenAgainThroughItsContext(t *testing.T) {
	tryAll(t, func(x *trial) {
		l := x.mine(endless)
		a := x.take(l)
		must(x, x.raw.Del(x.ctx, x.key()).Err())
		if x.reenters() { // only a longer lease goes to Redis
			x.refused(a.ctx, asAcquired(l.TryLock(a.ctx, patience, 2*endless)), redbaton.ErrLost)
		} else {
			wantErr(x, a.Extend(x.ctx, endless), redbaton.ErrLost)
		}
		x.ended(a.ctx, redbaton.ErrLost)
		x.refused(a.ctx, asAcquired(l.Lock(a.ctx)), redbaton.ErrLost)
		// From Do, ErrLost would say that the function ran.
		if err := l.Do(a.ctx, noWork); err == nil || errors.Is(err, redbaton.ErrLost) {
			x.Errorf("Do through a lost hold returned %v", err)
		}
		if fields := x.hash(x.key()); len(fields) > 0 {
			x.Errorf("the key is back: %v", fields)
		}
	})
}

func TestSecondReleaseTouchesNothing(t *testing.T) {
	tryAll(t, func(x *trial) {
		l, proxy := x.faulty(endless)
		stale := x.take(l)
		var released atomic.Int32
		must(x, inParallel(4, func(int) error {
			err := stale.Release(x.ctx)
			if err == nil {
				released.Add(1)
			} else if !errors.Is(err, redbaton.ErrNotHeld) {
				return err
			}
			return nil
		}))
		if n := released.Load(); n != 1 {
			x.Errorf("%d concurrent releases succeeded, want 1", n)
		}
		x.ended(stale.ctx, redbaton.ErrReleased)
		x.ended(stale.Context(), redbaton.ErrReleased)

		newer := x.take(l)
		releases := tapRequests(proxy, x.sends(aRelease))
		wantErr(x, stale.Release(x.ctx), redbaton.ErrNotHeld)
		x.busy(x.rival())
		if n := releases.count(); n > 0 {
			x.Errorf("the second release sent %d requests", n)
		}
		x.release(newer)
		wantErr(x, (*hold.Hold)(nil).Release(x.ctx), redbaton.ErrNotHeld)
	})
}

func TestCancellingDoesNotReleaseNorPreventRelease(t *testing.T) {
	tryAll(t, func(x *trial) {
		type key struct{}
		ctx, cancel := context.WithCancel(context.WithValue(x.ctx, key{}, "value"))
		a := x.takeVia(ctx, x.mine(trialLease), 0)
		cancel()
		x.ended(a.ctx, context.Canceled)
		time.Sleep(trialLease + trialLease/4)
		x.busy(x.rival())
		if own := a.Context(); own.Err() != nil || own.Value(key{}) != "value" {
			x.Errorf("the hold's own context has error %v and value %v", own.Err(), own.Value(key{}))
		}
		must(x, a.Release(ctx))
		x.ended(a.Context(), redbaton.ErrReleased)
		x.clean()
	})
}

func TestDoReleasesOnPanicAndGoexit(t *testing.T) {
	tryAll(t, func(x *trial) {
		l := x.mine(endless)
		for want, leave := range map[any]func(){"boom": func() { panic("boom") }, nil: runtime.Goexit} {
			recovered := make(chan any, 1)
			go func() {
				defer func() { recovered <- recover() }()
				x.Errorf("Do returned %v", l.Do(x.ctx, func(context.Context) error {
					leave()
					return nil
				}))
			}()
			if got := receive(x, recovered); got != want {
				x.Errorf("recovered %v, want %v", got, want)
			}
			x.clean()
		}
	})
}

func TestStateTellsWhoHoldsAndWhoWaits(t *testing.T) {
	tryAll(t, func(x *trial) {
		host, err := os.Hostname()
		must(x, err)
		l, start := x.mine(endless), time.Now()
		recent := func(t time.Time) bool { return t.After(start.Add(-time.Second)) && time.Until(t) < time.Second }
		want := hold.Holder{Host: host, PID: os.Getpid(), Count: 1, Permits: 1, Shared: x.shared()}
		if x.space == hold.Semaphore {
			want.Permits, want.Limit = 2, 3
		}
		check := func(holders, waiters int) hold.State {
			x.Helper()
			s, err := l.State(x.ctx)
			must(x, err)
			if s.Kind != x.space || s.Name != theName || len(s.Holders) != holders || len(s.Waiters) != waiters {
				x.Fatalf("got %+v, want %d holders and %d waiters", s, holders, waiters)
			}
			for _, h := range s.Holders {
				want.ID, want.Since, want.TimeLeft = h.ID, h.Since, h.TimeLeft
				if h != want || h.ID == "" || !recent(h.Since) || (endless-h.TimeLeft).Abs() > time.Minute {
					x.Errorf("the holder is %+v, want %+v since just now with about %v left", h, want, endless)
				}
			}
			return s
		}

		check(0, 0)
		x.clean()
		a := x.take(l)
		id := check(1, 0).Holders[0].ID
		next := x.join(x.ctx, x.rival(), 1)
		s := check(1, 1)
		w := s.Waiters[0]
		if s.Holders[0].ID != id || w.Host != host || w.PID != want.PID || w.Permits != want.Permits || w.Shared || !recent(w.Since) {
			x.Errorf("got %+v, want holder %s and a waiter in this process", s, id)
		}
		x.release(a)
		b := x.granted(next)
		if got := x.holder().ID; got != w.ID {
			x.Errorf("waiter %s holds as %s", w.ID, got)
		}
		x.release(b)
		check(0, 0)
	})
}

func TestForceReleaseRemovesOnlyItsTargets(t *testing.T) {
	tryAll(t, func(x *trial) {
		l, admin := x.mine(trialLease), x.of(x.peer)
		must(x, admin.ForceRelease(x.ctx))
		x.clean()

		a := x.take(l)
		first := x.holder().ID
		must(x, admin.ForceRelease(x.ctx, first))
		x.ends(a.ctx, redbaton.ErrLost)
		wantErr(x, a.Release(x.ctx), redbaton.ErrLost)

		b := x.take(l)
		next := x.join(x.ctx, x.rival(), 1)
		must(x, admin.ForceRelease(x.ctx, first, "nobody"))
		must(x, b.Extend(x.ctx, trialLease))
		must(x, admin.ForceRelease(x.ctx))
		x.ends(b.ctx, redbaton.ErrLost)
		wantErr(x, b.Release(x.ctx), redbaton.ErrLost)
		x.release(x.granted(next))
		x.drains()
	})
}

func TestForceReleaseThatWasCancelledBeforehandEndsNoHold(t *testing.T) {
	tryAll(t, func(x *trial) {
		l := x.mine(trialLease)
		a := x.take(l)
		cancelled, cancel := context.WithCancel(x.ctx)
		cancel()
		wantErr(x, l.ForceRelease(cancelled, x.holder().ID), context.Canceled)
		must(x, context.Cause(a.ctx))
		x.release(a)
	})
}

func TestOutcomesAreToldApart(t *testing.T) {
	tryAll(t, func(x *trial) {
		only := func(err, want error) {
			x.Helper()
			for _, outcome := range []error{
				redbaton.ErrNotAcquired, redbaton.ErrLost, redbaton.ErrNotHeld, redbaton.ErrClosed, redbaton.ErrUnavailable,
				redbaton.ErrNotReplicated, redbaton.ErrInvalid, context.Canceled, context.DeadlineExceeded,
			} {
				if is := errors.Is(err, outcome); is != errors.Is(want, outcome) {
					x.Errorf("errors.Is(%q, %q) = %t; want only %q", fmt.Sprint(err), outcome, is, want)
				}
			}
		}
		c, proxy := x.proxied()
		l := x.of(c)
		expired := x.takeVia(x.ctx, l, trialLease/2)
		theirs := x.take(x.rival())
		only(expired.Release(x.ctx), redbaton.ErrLost)
		only(expired.Release(x.ctx), redbaton.ErrNotHeld)
		only(l.TryDo(x.ctx, 0, noWork), redbaton.ErrNotAcquired)

		ctx, cancel := context.WithCancel(x.ctx)
		call := x.join(ctx, l, 1)
		cancel()
		only(receive(x, call).err, context.Canceled)
		ctx, cancel = context.WithTimeout(x.ctx, 100*time.Millisecond)
		defer cancel()
		only(l.Do(ctx, noWork), context.DeadlineExceeded)

		// The lock is busy too, but Redis has not said so.
		proxy.Refuse()
		only(l.TryDo(x.ctx, 0, noWork), redbaton.ErrUnavailable)
		only(l.TryDo(x.ctx, 200*time.Millisecond, noWork), redbaton.ErrUnavailable)
		proxy.Heal()

		must(x, c.Close(x.ctx))
		only(l.Do(x.ctx, noWork), redbaton.ErrClosed)
		x.release(theirs)
		x.drains()
	})
}
