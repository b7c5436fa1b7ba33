package redbatontest_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/redbatontest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type work = func(context.Context) error

// kinds take one name in ways that exclude themselves.
var kinds = map[string]func(context.Context, *redbaton.Client, work) error{
	"mutex": func(ctx context.Context, c *redbaton.Client, fn work) error { return c.Mutex("a").Do(ctx, fn) },
	"fair":  func(ctx context.Context, c *redbaton.Client, fn work) error { return c.FairMutex("a").Do(ctx, fn) },
	"multi": func(ctx context.Context, c *redbaton.Client, fn work) error {
		return c.MultiMutex("c", "a", "b").Do(ctx, fn)
	},
	"rwmutex": func(ctx context.Context, c *redbaton.Client, fn work) error { return c.RWMutex("a").Do(ctx, fn) },
	"semaphore": func(ctx context.Context, c *redbaton.Client, fn work) error {
		return c.Semaphore("a", 3).Do(ctx, 2, fn)
	},
}

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got error %v, want %v", got, want)
	}
}

func TestEveryKindExcludesAndFences(t *testing.T) {
	for name, do := range kinds {
		t.Run(name, func(t *testing.T) {
			server := redbatontest.NewServer(t)
			var inside, last atomic.Int64
			var wg sync.WaitGroup
			for range 4 {
				c := server.Client()
				wg.Go(func() {
					for range 3 {
						want(t, do(t.Context(), c, func(ctx context.Context) error {
							defer inside.Add(-1)
							n := inside.Add(1)
							token, err := redbaton.Token(ctx, "a")
							if previous := last.Swap(token); n != 1 || token <= previous {
								t.Errorf("%d inside, with token %d after %d", n, token, previous)
							}
							return err
						}), nil)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestLoseEndsEveryKindAtOnce(t *testing.T) {
	for name, do := range kinds {
		t.Run(name, func(t *testing.T) {
			server := redbatontest.NewServer(t)
			server.Client()
			want(t, do(t.Context(), server.Client(), func(ctx context.Context) error {
				server.Lose("a")
				want(t, context.Cause(ctx), redbaton.ErrLost)
				return nil
			}), redbaton.ErrLost)
		})
	}
}

func TestLeasesExpireInRealTime(t *testing.T) {
	m := redbatontest.New(t).Mutex("a")
	first, _, err := m.TryLock(t.Context(), 0, 500*time.Millisecond)
	want(t, err, nil)
	want(t, m.TryDo(t.Context(), time.Minute, func(context.Context) error { return context.Cause(first) }), redbaton.ErrLost)
}

func TestOutageKeepsData(t *testing.T) {
	server := redbatontest.NewServer(t)
	m := server.Client().Mutex("a")
	_, h, err := m.Lock(t.Context())
	want(t, err, nil)

	server.Down()
	_, _, err = m.TryLock(t.Context(), 0, 0)
	want(t, err, redbaton.ErrUnavailable)

	server.Up()
	want(t, h.Extend(t.Context(), time.Minute), nil)
	_, _, err = m.TryLock(t.Context(), 0, 0)
	want(t, err, redbaton.ErrNotAcquired)
	want(t, h.Release(t.Context()), nil)
}
