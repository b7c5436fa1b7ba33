package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redbaton/redbaton/internal/testbed"
)

// A watchedContext tells when a call first waits on it.
type watchedContext struct {
	context.Context
	waited func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.waited()
	return c.Context.Done()
}

// follow is ask, and returns once the call waits, which is all that can be seen
// of a place in the local queue.
func (x *trial) follow(ctx context.Context, l holdable) <-chan acquired {
	x.Helper()
	waits := make(chan struct{})
	call := x.ask(watchedContext{ctx, sync.OnceFunc(func() { close(waits) })}, l)
	receive(x, waits)
	return call
}

// Callers with deadlines would otherwise each go to the back as theirs was about
// to pass, and their process would starve.
func TestProcessKeepsItsPlaceWhenItsOldestCallerGivesUp(t *testing.T) {
	tryOn(t, func(x *trial) {
		l, theirs := x.mine(endless), x.take(x.rival())
		ctx, cancel := context.WithCancel(x.ctx)
		quitter := x.join(ctx, l, 1)
		// Its entry shows before the reply with the ticket has come. Its second request names the inbox.
		x.listening(x.key(), 1)
		gone := x.state().Waiters[0].ID
		outsider := x.join(x.ctx, x.rival(), 2)
		follower := x.follow(x.ctx, l)
		cancel()
		wantErr(x, receive(x, quitter).err, context.Canceled)
		x.until("the follower has taken over", func() bool {
			waiters := x.state().Waiters
			return len(waiters) == 2 && waiters[0].ID != gone
		})

		x.release(theirs)
		a := x.granted(follower)
		x.waiting(outsider)
		x.release(a)
		x.release(x.granted(outsider))
		x.drains()
	}, mutexHolds, multiHolds)
}

func TestGoroutinesOfOneClientExcludeEachOther(t *testing.T) {
	tryOn(t, func(x *trial) {
		const workers, rounds = 100, 5
		l, proxy := x.faulty(endless)
		requests := tapRequests(proxy, testbed.Command("evalsha", "hdel"))
		var counter int // unguarded
		var inside atomic.Int32
		must(x, inParallel(workers, func(int) error {
			for range rounds {
				err := l.Do(x.ctx, func(context.Context) error {
					defer inside.Add(-1)
					if inside.Add(1) > 1 {
						return errors.New("two hold at once")
					}
					counter++
					return nil
				})
				if err != nil {
					return err
				}
			}
			return nil
		}))
		if counter != workers*rounds {
			x.Errorf("counted to %d, want %d", counter, workers*rounds)
		}
		// Without turns each grant would take two.
		if n := requests.count(); n >= counter {
			x.Errorf("%d requests for %d grants", n, counter)
		}
		x.clean()
	}, mutexHolds)
}

func TestLocalTurnIsBounded(t *testing.T) {
	tryOn(t, func(x *trial) {
		for _, bound := range []struct {
			workers, grants int
			work            time.Duration
		}{{200, 64, 0}, {8, 3, 4 * time.Millisecond}} {
			l, first := x.mine(endless), x.take(x.rival())
			var grants atomic.Int64
			crowd := spawn(func() error {
				return inParallel(bound.workers, func(int) error {
					return l.Do(x.ctx, func(context.Context) error {
						grants.Add(1)
						time.Sleep(bound.work)
						return nil
					})
				})
			})
			x.queued(1) // one place for them all
			outsider := x.join(x.ctx, x.rival(), 2)
			x.release(first)
			a := x.granted(outsider)
			if n := grants.Load(); n < 1 || n > int64(bound.grants) {
				x.Errorf("the turn had %d grants of %v each, want 1 to %d", n, bound.work, bound.grants)
			}
			x.release(a)
			must(x, receive(x, crowd))
		}
		x.clean()
	}, mutexHolds)
}

func TestFixedLeaseIsNeitherPassedOnNorInherited(t *testing.T) {
	tryOn(t, func(x *trial) {
		const watchdog = time.Minute
		l := x.mine(watchdog)
		must(x, inParallel(30, func(i int) error {
			lease := []time.Duration{0, 0, endless}[i%3]
			_, h, err := l.TryLock(x.ctx, patience, lease)
			if err != nil {
				return err
			}
			if left := time.Until(h.Until()); (left > watchdog) != (lease == endless) {
				err = fmt.Errorf("asked for a lease of %v, and %v are left", lease, left)
			}
			return errors.Join(err, h.Release(x.ctx))
		}))
		x.clean()
	}, mutexHolds)
}
