package cluster_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redbaton/redbaton"
)

// permits returns the peer's request for n of limit.
func (x *trial) permits(n, limit int) holdable {
	return permitsOf{x.peer.Semaphore(theName, limit), n}
}

func TestBadLimitOrWeightIsRefusedAtOnce(t *testing.T) {
	tryOnCluster(t, func(x *trial) {
		c, proxy := x.proxied()
		for _, bad := range []struct {
			n, limit int
			cause    string
		}{
			{1, 0, "limit is 0"}, {1, -1, "limit is -1"}, {1, math.MaxInt, "limit is"},
			{0, 3, "weight is 0"}, {-1, 3, "weight is -1"}, {4, 3, "weight is 4"}, {math.MaxInt, 3, "weight is"},
		} {
			a := asAcquired(c.Semaphore(theName, bad.limit).Acquire(x.ctx, bad.n))
			if x.refused(x.ctx, a, redbaton.ErrInvalid); !strings.Contains(a.err.Error(), bad.cause) {
				x.Errorf("%q does not say %q", a.err, bad.cause)
			}
		}
		if n := proxy.Stats().Accepted; n != 0 {
			x.Errorf("%d connections were made", n)
		}
	}, permitHolds)
}

func TestPermitsAddUpToTheLimitExactly(t *testing.T) {
	tryOn(t, func(x *trial) {
		for _, limit := range []int{3, 1000, math.MaxInt32} {
			most := x.take(x.permits(limit-1, limit))
			x.busy(x.permits(2, limit))
			last := x.take(x.permits(1, limit))
			// A client that starts now has nothing to set up, and resets nothing.
			x.busy(permitsOf{x.client().Semaphore(theName, limit), 1})
			x.release(last)
			wantErr(x, last.Release(x.ctx), redbaton.ErrNotHeld)
			x.busy(x.permits(2, limit))
			x.release(most)
			x.free(x.permits(limit, limit))
			x.clean()
		}
	}, permitHolds)
}

func TestPermitsInUseNeverExceedTheLimit(t *testing.T) {
	tryOn(t, func(x *trial) {
		const limit = 5
		clients := []*redbaton.Client{x.peer, x.client()}
		var used atomic.Int64
		must(x, inParallel(10, func(i int) (err error) {
			for round := 0; round < 6 && err == nil; round++ {
				n := 1 + (i+round)%limit
				err = clients[i%2].Semaphore(theName, limit).Do(x.ctx, n, func(ctx context.Context) error {
					defer used.Add(-int64(n))
					if now := used.Add(int64(n)); now > limit {
						return fmt.Errorf("%d permits are in use", now)
					}
					return x.raw.Exists(ctx, x.key()).Err() // stay for a round trip
				})
			}
			return err
		}))
		x.clean()
	}, permitHolds)
}

func TestPermitsDoNotReenter(t *testing.T) {
	tryOn(t, func(x *trial) {
		one := x.permits(1, 2)
		outer := x.take(one)
		inner := x.takeVia(outer.ctx, one, 0)
		x.refused(inner.ctx, asAcquired(one.TryLock(inner.ctx, 0, 0)), redbaton.ErrNotAcquired)
		x.release(outer)
		x.live(inner)
		x.free(one)
		x.release(inner)
		x.clean()
	}, permitHolds)
}

func TestSmallRequestsDoNotStarveALargeOne(t *testing.T) {
	tryOn(t, func(x *trial) {
		one := x.permits(1, 3)
		first := x.take(one)
		large := x.join(x.ctx, x.permits(3, 3), 1)
		x.busy(one) // though two are free
		small := []<-chan acquired{x.join(x.ctx, one, 2), x.join(x.ctx, x.permits(2, 3), 3)}
		x.release(first)
		all := x.granted(large)
		x.waiting(small...)
		x.release(all)
		x.release(x.granted(small[0]), x.granted(small[1]))
		x.clean()
	}, permitHolds)
}

func TestSmallerLimitDrainsAndLargerOneAwaitsTheOldHolders(t *testing.T) {
	tryOn(t, func(x *trial) {
		old := []acquired{x.take(x.permits(1, 3)), x.take(x.permits(1, 3)), x.take(x.permits(1, 3))}
		x.busy(x.permits(1, 5))
		call := x.join(x.ctx, x.permits(1, 1), 1)
		for _, a := range old {
			x.queued(1)
			x.waiting(call)
			x.release(a)
		}
		strict := x.granted(call)
		x.busy(x.permits(1, 3))
		x.busy(x.permits(1, 5))

		call = x.join(x.ctx, x.permits(4, 5), 1)
		x.release(strict)
		four, fifth := x.granted(call), x.take(x.permits(1, 5))
		x.busy(x.permits(1, 5))
		x.release(four, fifth)
		x.clean()
	}, permitHolds)
}
