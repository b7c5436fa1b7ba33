package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/internal/testbed"
	"github.com/redbaton/redbaton/lua"
)

// rising checks that each token is greater than the one before, and fits a float64.
func (x *trial) rising(tokens ...int64) {
	x.Helper()
	var last int64
	for i, token := range tokens {
		if token <= last || token >= 1<<53 {
			x.Fatalf("token %d is %d, after %d", i, token, last)
		}
		last = token
	}
}

// counter returns the key of the site's only counter of tokens.
func (x *trial) counter() string {
	x.Helper()
	x.clean()
	keys, err := x.keys(x.ctx)
	must(x, err)
	if len(keys) != 1 {
		x.Fatalf("the keys are %q, want one counter", keys)
	}
	return x.prefix + keys[0]
}

func (x *trial) tokenOfACycle(l holdable) int64 {
	x.Helper()
	a := x.take(l)
	defer x.release(a)
	return x.token(a.ctx)
}

func TestTokensRiseHoweverAHoldEnds(t *testing.T) {
	tryAll(t, func(x *trial) {
		l := x.mine(endless)
		released := x.tokenOfACycle(l)
		expired := x.token(x.takeVia(x.ctx, l, trialLease).ctx)
		next := x.tokenOfACycle(x.rival())
		a := x.take(l)
		forced := x.token(a.ctx)
		must(x, x.rival().ForceRelease(x.ctx))
		wantErr(x, a.Release(x.ctx), redbaton.ErrLost)
		x.rising(released, expired, next, forced, x.tokenOfACycle(l))
	})
}

func TestTokensRiseAfterDataLossAndOnASlowClock(t *testing.T) {
	tryOn(t, func(x *trial) {
		before := x.tokenOfACycle(x.rival())
		must(x, x.raw.Del(x.ctx, x.counter()).Err())
		after := x.tokenOfACycle(x.rival())
		// As a primary whose clock is an hour ahead would have left it.
		ahead := after + endless.Microseconds()
		must(x, x.raw.Set(x.ctx, x.counter(), ahead, 0).Err())
		x.rising(before, after, ahead, x.tokenOfACycle(x.rival()), x.tokenOfACycle(x.rival()))
	}, mutexHolds)
}

func TestHoldAndItsNestedHoldsShareOneToken(t *testing.T) {
	tryOn(t, func(x *trial) {
		l := x.mine(endless)
		outer := x.take(l)
		inner := x.takeVia(outer.ctx, l, 0)
		askers := []context.Context{inner.ctx, outer.ctx, inner.Context(), outer.Context()}
		tokens := make([]int64, len(askers))
		must(x, inParallel(len(askers), func(i int) (err error) {
			tokens[i], err = redbaton.Token(askers[i], theName)
			return err
		}))
		x.release(outer)
		if tokens = append(tokens, x.token(inner.ctx)); slices.Min(tokens) != slices.Max(tokens) {
			x.Errorf("the tokens differ: %v", tokens)
		}
		x.release(inner)
	}, reentrantHolds...)
}

func TestTokenNeedsALiveHold(t *testing.T) {
	tryAll(t, func(x *trial) {
		refused := func(ctx context.Context, name string, want error) {
			x.Helper()
			token, err := redbaton.Token(ctx, name)
			if wantErr(x, err, want); token != 0 {
				x.Errorf("got token %d with an error", token)
			}
		}
		l := x.mine(endless)
		a := x.take(l)
		refused(x.ctx, theName, redbaton.ErrNotHeld)
		refused(a.ctx, "another", redbaton.ErrNotHeld)
		x.token(a.ctx)
		x.release(a)
		refused(a.ctx, theName, redbaton.ErrNotHeld)

		unaware := x.take(l)
		must(x, x.rival().ForceRelease(x.ctx))
		refused(unaware.ctx, theName, redbaton.ErrLost)
		x.ended(unaware.ctx, redbaton.ErrLost)
	})
}

func TestTokenDrawnAfterALossIsWithheld(t *testing.T) {
	tryOn(t, func(x *trial) {
		l, proxy := x.faulty(endless)
		a := x.take(l)
		draw := proxy.HoldRequest(func(r testbed.Request) bool { return r.Contains(fmt.Sprint(lua.Token("").Args[1])) })
		result := spawn(func() error {
			_, err := redbaton.Token(a.ctx, theName)
			return err
		})
		must(x, draw.Wait(x.ctx))
		must(x, x.rival().ForceRelease(x.ctx))
		x.tokenOfACycle(x.rival())
		// It now draws a greater token than its successor's.
		must(x, draw.Deliver(x.ctx))
		wantErr(x, receive(x, result), redbaton.ErrLost)
	}, mutexHolds)
}

func TestTokensRiseFromGoroutineToGoroutine(t *testing.T) {
	tryOn(t, func(x *trial) {
		objects := []holdable{x.mine(endless), x.rival()}
		var tokens wiretap[int64]
		must(x, inParallel(100, func(i int) error {
			return objects[i%2].Do(x.ctx, func(ctx context.Context) error {
				token, err := redbaton.Token(ctx, theName)
				tokens.add(token)
				return err
			})
		}))
		x.rising(tokens.all()...)
	}, mutexHolds)
}

func TestTokensNeedNoKeyPerName(t *testing.T) {
	tryOn(t, func(x *trial) {
		x.free(x.rival())
		if keys, err := x.keys(x.ctx); err != nil || len(keys) > 0 {
			x.Errorf("a hold without a token left %q, %v", keys, err)
		}
		must(x, inParallel(20, func(i int) error {
			name := fmt.Sprint("{slot}", i)
			return x.peer.Mutex(name).Do(x.ctx, func(ctx context.Context) error {
				_, err := redbaton.Token(ctx, name)
				return err
			})
		}))
		x.counter()
	}, mutexHolds)
}
