package wait

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/primary"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
)

const forever = time.Duration(mono.Never)

var errTrouble = errors.New("trouble")

type sendFunc func(*transport.Call)

func (f sendFunc) Send(c *transport.Call) { f(c) }

func TestCallEndsWithItsReplyItsContextOrTheClient(t *testing.T) {
	for want, end := range map[error]func(*Room, *transport.Call, context.CancelFunc){
		nil:              func(_ *Room, c *transport.Call, _ context.CancelFunc) { c.End(nil) },
		errTrouble:       func(_ *Room, c *transport.Call, _ context.CancelFunc) { c.End(errTrouble) },
		context.Canceled: func(_ *Room, _ *transport.Call, cancel context.CancelFunc) { cancel() },
		hold.ErrClosed:   func(r *Room, _ *transport.Call, _ context.CancelFunc) { r.Close() },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var room *Room
			room = NewRoom(sendFunc(func(c *transport.Call) { time.AfterFunc(time.Second, func() { end(room, c, cancel) }) }), nil)
			w := room.Begin(ctx, forever)
			if _, err := w.Send(lua.Command{}, nil); !errors.Is(err, want) || mono.Now().Sub(w.Start()) != time.Second {
				t.Errorf("got %v after %v, want %v after 1s", err, mono.Now().Sub(w.Start()), want)
			}
		})
	}
}

func TestReplyThatHasComeIsNotLostToCancellation(t *testing.T) {
	room := NewRoom(sendFunc(func(c *transport.Call) { c.End(nil) }), nil)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	room.Close()
	<-room.Closing()
	for range 20 {
		if err := room.Run(ctx, transport.NewCall(lua.Command{}, 0, 0)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestCallStaysEndedUntilItIsRecycled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		room := NewRoom(sendFunc(func(c *transport.Call) { time.AfterFunc(time.Second, func() { c.End(nil) }) }), nil)
		for range 20 {
			c, start := room.NewCall(lua.Command{}, 0, 0), time.Now()
			if err := room.Run(t.Context(), c); err != nil || time.Since(start) != time.Second {
				t.Fatalf("got %v after %v, want its own reply after 1s", err, time.Since(start))
			}
			<-c.Done() // as an undo does; the bubble deadlocks if this blocks
			c.Free()
		}
	})
}

func TestInterruptionKeepsItsCausesButNeverSeemsBusy(t *testing.T) {
	why := errors.New("why")
	for cause, kept := range map[error]bool{why: true, hold.ErrNotAcquired: false} {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		if err := Interrupted(ctx, errTrouble); !errors.Is(err, context.Canceled) || !errors.Is(err, errTrouble) || errors.Is(err, cause) != kept {
			t.Errorf("with cause %v: %v", cause, err)
		}
	}
}

func TestTroubleIsRiddenOutForAsLongAsTheWaitAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		room, start := NewRoom(nil, nil), mono.Now()
		begin := func(d time.Duration) *Wait { return new(room.Begin(t.Context(), d)) }
		heir, latecomer := begin(forever), begin(forever)
		heir.Inherit(start.Add(time.Second))
		heir.Inherit(0)
		latecomer.Inherit(start.Add(-time.Hour))
		for name, c := range map[string]struct {
			wait               *Wait
			deadline, patience time.Duration
		}{
			"a try":                      {begin(0), 0, TryPatience},
			"a limit":                    {begin(time.Hour), time.Hour, Patience},
			"no limit":                   {begin(forever), MaxTrouble, Patience},
			"cut short":                  {new(begin(forever).Within(start.Add(time.Second))), time.Second, Patience},
			"cut to a try":               {new(begin(forever).Within(0)), 0, TryPatience},
			"never lengthened":           {new(begin(time.Second).Within(mono.Never)), time.Second, Patience},
			"behind a leader":            {heir, time.Second + MaxTrouble, Patience},
			"trouble before it had come": {latecomer, MaxTrouble, Patience},
		} {
			if deadline, patience := c.wait.Limits(); deadline.Sub(start) != c.deadline || patience != c.patience {
				t.Errorf("%s: %v and %v, want %v and %v", name, deadline.Sub(start), patience, c.deadline, c.patience)
			}
		}
		patient := begin(forever)
		time.Sleep(time.Hour)
		if deadline, _ := patient.Limits(); deadline.Left() != MaxTrouble {
			t.Errorf("after a long wait without trouble, a call gets %v", deadline.Left())
		}
	})
}

type watcher []error

func (w *watcher) Troubled(err error) { *w = append(*w, err) }

// troubled has c fail an attempt, which only a real router can note in it.
func troubled(t *testing.T, c *transport.Call) {
	rdb := redis.NewClient(&redis.Options{DialerRetries: 1, Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errTrouble }})
	defer rdb.Close()
	router, err := transport.New(rdb, transport.Config{Suspicious: func() {}, Changed: func(string, primary.Status, primary.Status) {}})
	if err != nil {
		t.Fatal(err)
	}
	c.Deadline = 0
	router.Send(c)
	<-c.Done()
	_ = c.Heard() // the room waits for it too
	router.Close()()
}

func TestTroubleIsDatedFromItsStartUntilItPasses(t *testing.T) {
	var recovers bool
	room := NewRoom(sendFunc(func(c *transport.Call) {
		if troubled(t, c); recovers {
			c.Err = nil
		}
	}), nil)
	w, heard, ping := room.Begin(t.Context(), forever), new(watcher), lua.Command{Args: []any{"ping"}}
	if _, err := w.Send(ping, heard); err == nil || w.Troubled() != w.Start() || slices.Contains(*heard, nil) {
		t.Errorf("got %v, dated %v after the start; the watcher heard %v", err, w.Troubled().Sub(w.Start()), *heard)
	}
	recovers = true
	if _, err := w.Send(ping, heard); err != nil || w.Troubled() != 0 || (*heard)[len(*heard)-1] != nil {
		t.Errorf("got %v, and trouble since %v; the watcher heard %v", err, w.Troubled(), *heard)
	}
}
