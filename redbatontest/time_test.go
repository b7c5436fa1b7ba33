package redbatontest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redbaton/redbaton"
	"github.com/redbaton/redbaton/redbatontest"
	"github.com/redbaton/redbaton/rtick"
)

func inBubble(t *testing.T, test func(*testing.T, *redbatontest.Server)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, redbatontest.NewServer(t)) })
}

func TestFixedLeaseExpiresAndTheWatchdogGoesOn(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		a, b := server.Client(), server.Client()
		fixed, _, err := a.Mutex("fixed").TryLock(t.Context(), 0, time.Minute)
		want(t, err, nil)
		watched, _, err := a.Mutex("watched").Lock(t.Context())
		want(t, err, nil)

		server.Advance(55 * time.Second)
		want(t, context.Cause(fixed), nil)
		server.Advance(6 * time.Second)
		want(t, context.Cause(fixed), redbaton.ErrLost)
		want(t, context.Cause(watched), nil)
		want(t, b.Mutex("fixed").TryDo(t.Context(), 0, nothing), nil)
		want(t, b.Mutex("watched").TryDo(t.Context(), 0, nothing), redbaton.ErrNotAcquired)
	})
}

func nothing(context.Context) error { return nil }

func TestEveryKindIsHandedOverInABubble(t *testing.T) {
	for name, do := range kinds {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, server *redbatontest.Server) {
				began := time.Now()
				var wg sync.WaitGroup
				for range 3 {
					c := server.Client()
					wg.Go(func() {
						want(t, do(t.Context(), c, func(context.Context) error { time.Sleep(2 * time.Second); return nil }), nil)
					})
				}
				wg.Wait()
				if took := time.Since(began); took < 6*time.Second || took > 7*time.Second {
					t.Errorf("three holds of 2s took %v", took)
				}
			})
		})
	}
}

func TestOnceWindowEnds(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		rb, calls := server.Client(), 0
		for _, step := range []struct {
			after time.Duration
			want  int
		}{{0, 1}, {30*24*time.Hour - time.Second, 1}, {2 * time.Second, 2}} {
			server.Advance(step.after)
			got, _, err := rb.OnceValue(t.Context(), "order", 30*24*time.Hour, func(context.Context) (int, error) { calls++; return calls, nil })
			if got != step.want || err != nil {
				t.Errorf("after %v more: %d, %v; want %d", step.after, got, err, step.want)
			}
		}
	})
}

func TestTicksComeAndObeyControl(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		ticks := make(chan string, 10)
		for range 2 {
			job, err := server.Client().Job("report", "* * * * *", func(_ context.Context, tick time.Time) error {
				ticks <- tick.UTC().Format("04:05")
				return nil
			})
			want(t, err, nil)
			go job.Run(t.Context()) //nolint:errcheck // it ends with the test
		}
		control := server.Client().JobControl("report")
		server.Advance(150 * time.Second)
		want(t, control.Pause(t.Context()), nil)
		server.Advance(time.Minute)
		want(t, control.Trigger(t.Context()), nil)
		server.Advance(2 * time.Second)
		want(t, control.Resume(t.Context()), nil)
		server.Advance(time.Minute)

		var got []string
		for range len(ticks) {
			got = append(got, <-ticks)
		}
		if !slices.Equal(got, []string{"01:00", "02:00", "03:30", "04:00"}) {
			t.Errorf("ran at %v", got)
		}
	})
}

func TestOutageOutlastsAHoldAndThenEnds(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		m := server.Client().Mutex("a")
		held, _, err := m.Lock(t.Context())
		want(t, err, nil)
		server.Down()
		server.Advance(time.Minute)
		want(t, context.Cause(held), redbaton.ErrLost)
		want(t, m.Do(t.Context(), nothing), redbaton.ErrUnavailable)
		server.Up()
		want(t, m.Do(t.Context(), nothing), nil)
		server.Down() // a test may end so
	})
}

func TestLongPipelinePassesInABubble(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		names := make([]string, 100)
		for i := range names {
			names[i] = strings.Repeat("n", 1000) + strconv.Itoa(i)
		}
		began := time.Now()
		want(t, server.Client().MultiMutex(names...).Do(t.Context(), nothing), nil)
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("it took %v", took)
		}
	})
}

// fatal stands in for a test that is expected to fail.
type fatal struct {
	testing.TB
	said chan error
}

func (f fatal) Fatal(args ...any) {
	f.said <- errors.New(fmt.Sprint(args...))
	runtime.Goexit()
}

func wantFatal(t *testing.T, says string, use func(*redbatontest.Server)) {
	t.Helper()
	f := fatal{t, make(chan error, 2)}
	server := redbatontest.NewServer(f)
	go func() {
		use(server)
		f.said <- nil
	}()
	if err := <-f.said; !strings.Contains(fmt.Sprint(err), says) {
		t.Errorf("got %v, want a failure that says %q", err, says)
	}
}

func TestWhatCannotWorkSaysWhatDoes(t *testing.T) {
	wantFatal(t, "synctest.Test", func(s *redbatontest.Server) { s.Advance(time.Hour) })
	synctest.Test(t, func(t *testing.T) {
		wantFatal(t, "use Server.Client", func(s *redbatontest.Server) { s.Addr() })
	})
}

func TestLoseTakesNoTimeAndTheNextHolderComesAfter(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		began, next := time.Now(), server.Client()
		for range 10 {
			server.Client() // Lose comes to these before the holder's, which gives next time to run
		}
		held, _, err := server.Client().Mutex("a").Lock(t.Context())
		want(t, err, nil)
		waited := make(chan error)
		go func() {
			waited <- next.Mutex("a").Do(t.Context(), func(context.Context) error { return context.Cause(held) })
		}()
		server.Advance(10 * time.Millisecond)
		server.Lose("a")
		want(t, <-waited, redbaton.ErrLost)
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("it took %v", took)
		}
	})
}

func TestHandOffEndsWithItsLeaseOrWithLose(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		handler, worker := server.Client(), server.Client()
		tickets := map[string]string{}
		for _, name := range []string{"resumed", "lost", "late"} {
			_, h, err := handler.Mutex(name).Lock(t.Context())
			want(t, err, nil)
			tickets[name], err = h.Detach(t.Context(), time.Hour)
			want(t, err, nil)
		}
		resume := func(name string) error {
			_, h, err := worker.Resume(t.Context(), tickets[name])
			if err != nil {
				return err
			}
			return h.Release(t.Context())
		}
		server.Advance(59 * time.Minute)
		want(t, resume("resumed"), nil)
		server.Lose("lost")
		want(t, resume("lost"), redbaton.ErrLost)
		server.Advance(2 * time.Minute)
		want(t, resume("late"), redbaton.ErrLost)
	})
}

func TestClaimerThatAlwaysAsksFirstMissesNoTickWhenLeftAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, server *redbatontest.Server) {
		first, second := server.Client().TickClaimer("n"), server.Client().TickClaimer("n")
		tick := func(claimers ...*rtick.Claimer) {
			t.Helper()
			winners := 0
			for _, c := range claimers {
				won, err := c.Claim(t.Context())
				if want(t, err, nil); won {
					winners++
				}
				server.Advance(10 * time.Millisecond)
			}
			if winners != 1 {
				t.Errorf("a tick had %d winners", winners)
			}
			server.Advance(time.Minute)
		}
		tick(first, second)
		tick(second) // as with RunNow
		for range 3 {
			tick(first, second)
		}
		tick(first)
	})
}
