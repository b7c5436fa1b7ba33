// Package wait has the one loop that asks Redis, sleeps on the inbox, and asks
// again. It does not know what is asked.
//
//	ask ── done, an error, or the time is up ──▶ return
//	 ▲ │
//	 │ └─ refused ─▶ listen ─▶ sleep until a message, the heartbeat or a lease's end
//	 └────────────────┴─ newly subscribed ──────────┘
//
// Messages only make it quicker: a waiter that hears nothing asks once a second,
// or more often if it cannot listen. Two races would still cost that second. A
// release may come before the subscription, so a waiter asks again once it is
// subscribed. A message may overtake the first refusal, so the inbox is marked
// before the first request.
package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
	"github.com/redbaton/redbaton/pubsub"
)

const (
	// MaxTrouble is how long a call with no limit of its own rides out trouble.
	MaxTrouble = 30 * time.Second
	// Patience is how long a primary may be silent once a call's time is up.
	Patience = time.Second
	// TryPatience is for a call with no time at all, which still has to get there and back.
	TryPatience = 2 * time.Second
)

// A Transport carries calls.
type Transport interface{ Send(*transport.Call) }

// Inboxes is what waiters need of a [pubsub.Hub].
type Inboxes interface {
	Peek(key string) (inbox string, mark pubsub.Mark)
	Join(key, topic string, since pubsub.Mark) Listener
}

// A Listener is what one waiter needs of a [pubsub.Waiter].
type Listener interface {
	Listen() string
	Woken() <-chan string
	Leave()
}

// A Room is where one client's calls wait. It is safe for concurrent use.
type Room struct {
	transport Transport
	inboxes   Inboxes
	calls     sync.Pool
	sleepers  atomic.Int64
	closing   chan struct{}
	close     func()
}

// NewRoom returns a Room that is open.
func NewRoom(t Transport, inboxes Inboxes) *Room {
	r := &Room{transport: t, inboxes: inboxes, closing: make(chan struct{})}
	r.close = sync.OnceFunc(func() { close(r.closing) })
	return r
}

// Close ends every wait with hold.ErrClosed.
func (r *Room) Close() { r.close() }

// Closing is closed by Close.
func (r *Room) Closing() <-chan struct{} { return r.closing }

func (r *Room) peek(key string) (string, pubsub.Mark) { return r.inboxes.Peek(key) }

func (r *Room) join(topic Topic, since pubsub.Mark) Listener {
	r.sleepers.Add(1)
	return r.inboxes.Join(topic.Key, topic.Name, since)
}

func (r *Room) leave(l Listener) {
	l.Leave()
	r.sleepers.Add(-1)
}

func (r *Room) crowded() bool { return r.sleepers.Load() > crowd }

// Interrupted returns the error of a call whose context ended. It keeps the
// context's cause, and the trouble that the call was riding out, if any.
func Interrupted(ctx context.Context, trouble error) error {
	err := ctx.Err()
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, hold.ErrNotAcquired):
		// Some other lock was busy, as in an errgroup. This one must not seem so.
		err = fmt.Errorf("%w: %s", err, cause.Error())
	case !errors.Is(err, cause):
		err = fmt.Errorf("%w: %w", err, cause)
	}
	if trouble != nil {
		err = fmt.Errorf("%w: %w", err, trouble)
	}
	return err
}

// NewCall returns a call that is recycled if it is freed.
func (r *Room) NewCall(cmd lua.Command, deadline mono.Time, patience time.Duration) *transport.Call {
	return transport.PooledCall(&r.calls, cmd, deadline, patience)
}

// Run sends c, and waits as Await does.
func (r *Room) Run(ctx context.Context, c *transport.Call) error {
	c.Inline, c.Interrupt = true, ctx.Done()
	r.transport.Send(c)
	return r.Await(ctx, c)
}

// Await waits for c, for ctx or for Close. In the last two cases it cancels c,
// which may still be under way.
func (r *Room) Await(ctx context.Context, c *transport.Call) (err error) {
	select {
	case <-c.Done(): // as after an inline call; this is far cheaper than the select below
		return c.Heard()
	default:
	}
	select {
	case <-c.Done():
		return c.Heard()
	case <-ctx.Done():
		err = Interrupted(ctx, c.Trouble())
	case <-r.closing:
		err = hold.ErrClosed
	}
	c.Cancel()
	return err
}

// Pause waits for a signal, which may be nil, or until a time, which may be
// mono.Never. It reports whether the signal came.
func (r *Room) Pause[T any](ctx context.Context, signal <-chan T, until mono.Time) (value T, signalled bool, err error) {
	select {
	case value = <-signal:
		signalled = true
	case <-At(until):
	case <-ctx.Done():
		err = Interrupted(ctx, nil)
	case <-r.closing:
		err = hold.ErrClosed
	}
	return value, signalled, err
}

// Sleep waits for d, unless ctx ends or the client closes first.
func (r *Room) Sleep(ctx context.Context, d time.Duration) error {
	_, _, err := r.Pause[struct{}](ctx, nil, mono.Now().Add(d))
	return err
}

// At returns a channel that delivers at t, or nil for never.
func At(t mono.Time) <-chan time.Time {
	if t == mono.Never {
		return nil
	}
	return time.After(t.Left())
}

// A Wait is the time that one call has to get what it asks for. It is for one goroutine.
type Wait struct {
	room         *Room
	ctx          context.Context
	start, until mono.Time
	asked        mono.Time // when it last began to ask
	troubled     mono.Time
}

// Begin returns a wait of d from now.
func (r *Room) Begin(ctx context.Context, d time.Duration) Wait {
	now := mono.Now()
	return Wait{room: r, ctx: ctx, start: now, until: now.Add(d), asked: now}
}

// Start returns when the wait began.
func (w *Wait) Start() mono.Time { return w.start }

// Asked returns when the current round began.
func (w *Wait) Asked() mono.Time { return w.asked }

// Until returns when it ends, or mono.Never.
func (w *Wait) Until() mono.Time { return w.until }

// IsTry reports whether it has no time at all.
func (w *Wait) IsTry() bool { return w.until == w.start }

// Within returns w, cut short at until.
func (w *Wait) Within(until mono.Time) Wait {
	short := *w
	short.until = min(w.until, max(until, w.start))
	return short
}

// Troubled returns when the trouble began that the call is in or ended with, or 0.
func (w *Wait) Troubled() mono.Time { return w.troubled }

// Inherit counts trouble that another call has ridden out on this one's behalf.
func (w *Wait) Inherit(troubled mono.Time) {
	if troubled != 0 {
		w.troubled = max(w.start, troubled)
	}
}

// Limits returns the deadline and patience of a call that is made now.
func (w *Wait) Limits() (deadline mono.Time, patience time.Duration) {
	w.asked = mono.Now()
	return w.limits()
}

func (w *Wait) limits() (deadline mono.Time, patience time.Duration) {
	switch {
	case w.IsTry():
		return w.until, TryPatience
	case w.until == mono.Never:
		return cmp.Or(w.troubled, w.asked).Add(MaxTrouble), Patience
	}
	return w.until, Patience
}

// Send runs cmd, riding out trouble for as long as the wait allows. The watcher,
// which may be nil, hears of that trouble, and hears nil once it has passed.
// After an error the call may still be under way.
func (w *Wait) Send(cmd lua.Command, watcher transport.Watcher) (*transport.Call, error) {
	deadline, patience := w.limits()
	c, since := w.room.NewCall(cmd, deadline, patience), cmp.Or(w.troubled, w.asked)
	c.Watcher, w.troubled = watcher, 0
	err := w.room.Run(w.ctx, c)
	switch {
	case c.Trouble() == nil:
	case err != nil:
		w.troubled = since
	case watcher != nil:
		watcher.Troubled(nil)
	}
	return c, err
}
