package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/wait"
)

// Lock is Acquire in the shape that the primitives return.
func (e *Engine) Lock(ctx context.Context, r *Request) (context.Context, *hold.Hold, error) {
	h, err := e.Acquire(ctx, r)
	if err != nil {
		return ctx, nil, err
	}
	return h.Bound(), h.Handle(), nil
}

// Do runs fn under a hold, which it releases even if fn panics.
func (e *Engine) Do(ctx context.Context, r *Request, fn func(context.Context) error) (err error) {
	if fn == nil {
		return Invalid("the function is nil")
	}
	h, err := e.Acquire(ctx, r)
	if err != nil {
		return NotRun(ctx, err)
	}
	defer func() {
		if lost := h.Finish(ctx); lost != nil {
			err = errors.Join(err, lost)
		}
	}()
	if err = fn(h.Bound()); r.Wait != Forever && errors.Is(err, hold.ErrNotAcquired) {
		return innerBusy{err}
	}
	return err
}

// innerBusy is an error of a function that ran. It matches all that the error
// does except ErrNotAcquired, which would say that the function did not run.
type innerBusy struct{ err error }

func (e innerBusy) Error() string      { return e.err.Error() }
func (e innerBusy) As(target any) bool { return errors.As(e.err, target) }

func (e innerBusy) Is(target error) bool {
	return target == hold.ErrInnerNotAcquired || target != hold.ErrNotAcquired && errors.Is(e.err, target)
}

// NotRun returns the error of a call that could not run its function. The loss
// of a hold that ctx carries must not pass for ErrLost, which says that it ran.
func NotRun(ctx context.Context, err error) error {
	if !errors.Is(err, hold.ErrLost) {
		return err
	}
	return fmt.Errorf("%w: the context's hold has been lost", cmp.Or(ctx.Err(), hold.ErrNotHeld))
}

// An acquisition is one call on its way to a hold.
type acquisition struct {
	*parts
	e       *Engine
	ctx     context.Context
	request Request
	wait    wait.Wait
	held    *Held
	members []member // of held
}

// prepare fills a in place. Every waiting goroutine has it on its stack, and the
// size of those stacks shows in the rate of a busy client.
func (a *acquisition) prepare(ctx context.Context, e *Engine, r *Request) {
	a.parts, a.e, a.ctx = e.shared(), e, ctx
	a.request = *r
}

// Acquire takes a hold. After an error the caller holds nothing.
func (e *Engine) Acquire(ctx context.Context, r *Request) (*Held, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	if err := e.checkRequest(r); err != nil {
		return nil, err
	}
	var a acquisition
	a.prepare(ctx, e, r)
	return a.observe(a.run)
}

// observe counts and traces take, and unless that fails, makes the members into a hold.
func (a *acquisition) observe(take func() error) (h *Held, err error) {
	if a.wait, err = a.e.begin(a.ctx, a.request.Wait); err != nil {
		return nil, err
	}
	defer a.e.leave()
	waited := a.Telemetry.Wait(a.ctx, &a.request.Subject, a.wait.Start())
	err = take()
	if a.Telemetry.EndWait(a.ctx, &waited, err); err != nil {
		return nil, err
	}
	a.request.Quiet = !waited.Spanned() // the two spans go together
	a.held.begin(a.ctx, &a.request.Subject)
	return a.held, nil
}

// ErrLapsed is returned when several grants in a row were confirmed too late to be trusted.
var ErrLapsed = fmt.Errorf("%w: the lease ran out before the grant was confirmed", hold.ErrUnavailable)

func (a *acquisition) run() error {
	for lapses := 1; ; lapses++ {
		if a.ctx.Err() != nil {
			return Interrupted(a.ctx, nil)
		}
		a.held, a.members = a.e.newHeld(a.ctx, &a.request)
		var waited bool
		var err error
		if a.request.Names == nil {
			err = a.take(0, &a.wait)
		} else {
			waited, err = a.gather()
		}
		if err == nil {
			err = a.complete(waited)
		}

		switch {
		case a.e.isShut(): // Close may have looked before the lease was there
			err = hold.ErrClosed
		case a.ctx.Err() != nil && (err == nil || errors.Is(err, hold.ErrNotAcquired) && mono.Now() < a.wait.Until()):
			err = Interrupted(a.ctx, nil)
		case err == nil && a.held.lapsed():
			err = ErrLapsed
		case err == nil:
			return nil
		}
		if !errors.Is(err, ErrLapsed) || lapses == 3 || lapses == 2 && mono.Now() >= a.wait.Until() {
			a.held.giveBack(a.ctx, 0, brief)
			return err
		}
		a.held.giveBack(a.ctx, 0, wait.TryPatience) // or the next attempt would find the name busy
	}
}

// length returns the lease that the request asks for.
func (a *acquisition) length() time.Duration { return cmp.Or(a.request.Lease, a.e.Watchdog) }

func (a *acquisition) object(i int) protocol.Object {
	if r := &a.request; r.Protocol != nil {
		return r.Protocol.Object(r.Kind, r.name(i))
	}
	return a.e.Object(a.request.Kind, a.request.name(i))
}
